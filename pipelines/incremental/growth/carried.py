"""While a string feature is left out, a row holds only a hash of its value. This reads such rows once it is wanted.

The hash looks like a number, and must never be taken for one. It becomes its category again if the transform or the
day's sample has that. Otherwise it moves to a name of its own, where it fills no column and still identifies the row.
"""

from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa

from rlprep.pipelines.decode.vocabulary import HASHED, Token, Vocabulary
from rlprep.pipelines.kernels.hashing import left_out_codes
from rlprep.pipelines.kernels.packed import Entries, pack, unpack
from rlprep.pipelines.kernels.segments import is_list, is_valid, lists, unlist
from rlprep.pipelines.stages.blocks import Block
from rlprep.pipelines.stages.fit import FitRules
from rlprep.pipelines.stages.packing import Packing
from rlprep.transform.values import LISTED

_LIKELY_HASHES = (1 << 6, 1 << 24)  # all but 4 in a million lie between these


@dataclass(frozen=True)
class CarriedStrings:
    packing: Packing
    numeric: dict[str, set[str]]  # by space, the features that are known to be numbers
    categories: dict[str, dict[str, set[str]]]  # and those that are known to be strings, with the values met so far

    @classmethod
    def of(cls, rules: FitRules) -> "CarriedStrings":
        categories: dict[str, dict[str, set[str]]] = {}
        for space, kinds in rules.layout.kinds.items():
            own = categories[space] = {name: {LISTED} for name in kinds.text}
            fixed = rules.fixed.by_space.get(space, ())
            known = [(each.name, category) for each in fixed for category in each.categories or ()]
            for name, category in (*known, *rules.packing.tokens[space]):
                if name in own and category is not None:
                    own[name].add(category)
        return cls(rules.packing, {space: set(each.numeric) for space, each in rules.layout.kinds.items()}, categories)

    def __call__(self, block: Block) -> Block:
        tokens = orjson.loads(block.schema.metadata[b"tokens"])
        for space in tokens.keys() & set(self.packing.feature_spaces):
            vocabulary = Vocabulary(map(tuple, tokens[space]))
            doubtful = {key: token[0] for key, token in enumerate(vocabulary.tokens) if self._is_doubtful(space, token)}
            for name in self.packing.columns_of(space) if doubtful else ():
                if name in block.column_names:
                    column = self._restored(block[name].combine_chunks(), space, doubtful, vocabulary)
                    block = block.set_column(block.column_names.index(name), block.schema.field(name), column)
            tokens[space] = vocabulary.tokens
        return block.replace_schema_metadata(block.schema.metadata | {b"tokens": orjson.dumps(tokens)})

    def _is_doubtful(self, space: str, token: Token) -> bool:
        (name, category), kept = token, self.packing.known[space]
        is_wanted = (kept is None or name in kept) and not name.endswith(HASHED)
        return category is None and is_wanted and name not in self.numeric[space]

    def _restored(self, column: pa.Array, space: str, doubtful: dict[int, str], vocabulary: Vocabulary) -> pa.Array:
        if is_list(column.type):
            counts, items = unlist(column)
            return lists(self._restored(items, space, doubtful, vocabulary), counts, is_valid(column))
        counts, stored = unpack(column)
        entries, at = stored.copy(), np.flatnonzero(np.isin(stored["key"], list(doubtful)))
        at = at[np.argsort(stored["key"][at], kind="stable")]
        for own in np.split(at, np.flatnonzero(np.diff(stored["key"][at])) + 1) if len(at) else ():
            entries[own] = self._of_feature(stored[own], space, doubtful[int(stored["key"][own[0]])], vocabulary)
        return pack(counts, entries, is_valid(column))

    def _of_feature(self, entries: Entries, space: str, name: str, vocabulary: Vocabulary) -> Entries:
        values = entries["value"].copy()
        if name not in self.categories[space]:  # no sample has met it, so only its values can tell
            is_hash = (values == np.floor(values)) & (values >= _LIKELY_HASHES[0]) & (values < _LIKELY_HASHES[1])
            entries["key"][is_hash] = vocabulary.key(name + HASHED)
            return entries
        categories = sorted(self.categories[space][name])
        by_hash = dict(zip(left_out_codes(pa.array(categories)).tolist(), categories, strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        found = [by_hash.get(code) for code in distinct.tolist()]
        keys = [vocabulary.key(name + HASHED) if each is None else vocabulary.key(name, each) for each in found]
        entries["key"] = np.array(keys)[places]
        entries["value"] = np.where(np.array([each is None for each in found])[places], values, 1)
        return entries
