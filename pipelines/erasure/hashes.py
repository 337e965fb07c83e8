"""A dataset remembers what it has forgotten as salted hashes, against which later builds test their rows.

A hash has two parts. The first is a quick one of 32 bits, which a kernel works out for every row and which rules out
nearly all of them. The second is 128 bits of keyed BLAKE2b, which decides, and which cannot be run backwards.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlprep.arrays import take
from rlprep.errors import InputError
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.segments import Flags, is_valid, to_numpy
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import FORMAT_WITH_ERASURES, Manifest
from rlprep.storage import Folder

ID = "mdp_id"  # stands for the episodes' ids among the names of columns
_HEX = "S40"
_QUICK_DIGITS = 8


@dataclass(frozen=True, eq=False)
class HashSet:
    salt: str
    hashes: NDArray[np.bytes_] = field(default_factory=lambda: np.zeros(0, _HEX), repr=False)  # in hex, sorted

    def __len__(self) -> int:
        return len(self.hashes)

    def hashes_of(self, values: pa.Array) -> list[str]:
        """Hash strings or bytes, none of which may be null."""
        key, quick = bytes.fromhex(self.salt), self._quick(values).tolist()
        return [
            f"{first:08x}{hashlib.blake2b(value, digest_size=16, key=key).hexdigest()}"
            for first, value in zip(quick, values.cast(pa.large_binary()).to_pylist(), strict=True)
        ]

    def with_hashes(self, hashes: Iterable[str]) -> "HashSet":
        return HashSet(self.salt, np.union1d(self.hashes, np.array(list(hashes), _HEX)))

    def with_values(self, values: Iterable[str]) -> "HashSet":
        return self.with_hashes(self.hashes_of(pa.array(list(values), pa.large_string())))

    def has(self, values: pa.Array) -> Flags:
        """Mark the strings or bytes that are in the set."""
        found = np.zeros(len(values), bool)
        if len(self) and len(values):
            (likely,) = (_are_in(self._quick(values), self._quick_parts) & is_valid(values)).nonzero()
            if len(likely):
                distinct = take(values, likely).cast(pa.large_binary()).dictionary_encode()
                is_known = _are_in(np.array(self.hashes_of(distinct.dictionary), _HEX), self.hashes)
                found[likely] = is_known[to_numpy(distinct.indices)]
        return found

    def _quick(self, values: pa.Array) -> NDArray[np.uint32]:
        return (hash_values(values, salt(self.salt)) >> np.uint64(32)).astype(np.uint32)

    @cached_property
    def _quick_parts(self) -> NDArray[np.uint32]:
        digits = self.hashes.astype(f"S{_QUICK_DIGITS}").tobytes().decode()
        return np.frombuffer(bytes.fromhex(digits), ">u4").astype(np.uint32)


def _are_in(values: np.ndarray, ordered: np.ndarray) -> Flags:
    found: Flags = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


@dataclass(frozen=True)
class Forgotten:
    """This is the content of a dataset's forgotten.json."""

    values: dict[str, HashSet]  # as they were given, by column
    spellings: HashSet  # of those values and the episodes' ids, as they may stand in a text
    lengths: list[int]  # that occur among the spellings, in bytes
    episodes: HashSet  # the ids of the episodes that had a forgotten value in a column
    keys: HashSet  # by which rewards would have found the steps of forgotten episodes

    @classmethod
    def nothing(cls) -> "Forgotten":
        empty = HashSet(secrets.token_hex(16))
        return cls({}, empty, [], empty, empty)

    @classmethod
    def read(cls, folder: Folder, manifest: Manifest) -> "Forgotten":
        """Return what a version remembers, or empty sets with a new salt."""
        if not manifest.forgotten:
            return cls.nothing()
        try:
            stored = json.loads(folder.read(manifest.forgotten))
            parts = [stored["spellings"], stored["episodes"], stored["keys"], *stored["values"].values()]
            if any(len(bytes.fromhex(each)) != 20 for part in parts for each in part) or not stored["values"]:
                raise ValueError
            spellings, episodes, keys, *values = map(HashSet(bytes.fromhex(stored["salt"]).hex()).with_hashes, parts)
            return cls(dict(zip(stored["values"], values, strict=True)), spellings, stored["lengths"], episodes, keys)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{folder.locate(manifest.forgotten)} is missing or damaged, so forgotten rows could come back.\n"
                "Restore it, or build into a new folder and run rlprep forget there with every id so far."
            ) from None

    def to_json(self) -> bytes:
        def listed(own: HashSet) -> list[str]:
            return list(own.hashes.astype(str))

        sets = {name: listed(getattr(self, name)) for name in ("spellings", "episodes", "keys")}
        values = {column: listed(own) for column, own in self.values.items()}
        return json.dumps({"salt": self.keys.salt, "values": values, "lengths": self.lengths} | sets).encode()

    def __len__(self) -> int:
        return sum(map(len, (*self.values.values(), self.episodes, self.keys)))

    def of(self, column: str) -> HashSet:
        return self.values.get(column, HashSet(self.keys.salt))

    def with_values(self, column: str, values: list[str]) -> "Forgotten":
        if not values:
            return self
        return replace(self._spelling(values), values=self.values | {column: self.of(column).with_values(values)})

    def with_episodes(self, ids: list[str]) -> "Forgotten":
        return replace(self._spelling(ids), episodes=self.episodes.with_values(ids))

    def _spelling(self, values: list[str]) -> "Forgotten":
        spellings = {spelling for value in values for spelling in _spellings(value)}
        return replace(
            self,
            spellings=self.spellings.with_values(spellings),
            lengths=sorted({*self.lengths, *(len(spelling.encode()) for spelling in spellings)}),
        )


def remembering(into: Publication, manifest: Manifest, forgotten: Forgotten) -> Manifest:
    """Store the hashes, and return the manifest that names them. An rlprep that would ignore them must refuse it."""
    into.folder.write(path := f"{into.directory}/forgotten.json", forgotten.to_json())
    return replace(manifest, forgotten=path, format_version=max(manifest.format_version, FORMAT_WITH_ERASURES))


def _spellings(value: str) -> set[str]:
    """Return a value as it is, as JSON and CSV escape it, and as messages quote it and cut it short."""
    as_json, quoted = json.dumps(value)[1:-1], repr(value)[1:-1]
    escaped = (as_json, as_json.replace("/", r"\/"), json.dumps(value, ensure_ascii=False)[1:-1])
    return {value, *escaped, value.replace('"', '""'), quoted, quoted if len(quoted) <= 58 else f"{quoted[:56]}..."}
