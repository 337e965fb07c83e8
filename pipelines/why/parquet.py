"""Parquet can be searched by its id column alone. Then only the row groups that hold the id's rows are decoded."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rlprep.arrays import keep
from rlprep.pipelines.decode.columns import ORDER_COLUMNS, wanted_by
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.rewards import RewardColumns
from rlprep.pipelines.decode.steps import episode_ids, sequence_numbers
from rlprep.pipelines.kernels.segments import LOWEST, Ints, offsets_of, to_numpy
from rlprep.pipelines.sources.base import Chunk, InputSplit, Source, Wanted
from rlprep.pipelines.sources.parquet import ParquetSplit, open_parquet
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.narrowing import reward_ids
from rlprep.schemas.spec import Spec, listed


@dataclass(frozen=True)
class Found:
    """These are the id's rows in one input split."""

    positions: Ints
    numbers: Ints  # LOWEST where it is not known


def search(input_splits: Sequence[InputSplit], spec: Spec, layout: Layout, asked: Asked) -> dict[int, Found]:
    """Search those input splits that can be searched, and return what each holds, by its number."""
    ids, is_made = listed(spec.columns.mdp_id), wanted_by([*spec.input.derive, *spec.lookups])

    def is_logged(name: str) -> bool:
        return not is_made(name) and not is_made(name.partition(".")[0])

    if not layout.ids or spec.input.transform or spec.input.unnest or not all(map(is_logged, ids)):
        return {}
    number = next(filter(is_logged, listed(layout.number and spec.columns.sequence_number)), None)
    keys = [*ids, *listed(number)]
    numbering = Preparation(order_columns=tuple(name for name in ORDER_COLUMNS if name in keys))

    def find(input_split: InputSplit) -> Found:
        positions, numbers = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for rows in numbering.rows(input_split, wanted_by(keys)):
            with rows.located():
                is_own = asked.is_needed(episode_ids(rows.columns, ids, spec))
                if not is_own.any():
                    continue
                own = pa.nulls(is_own.sum(), pa.int64())
                if number:
                    own = sequence_numbers(rows.columns.where(is_own).or_nulls(number), number, layout, spec)["number"]
            positions.append(rows.positions[is_own])
            numbers.append(to_numpy(own, LOWEST))
        return Found(np.concatenate(positions), np.concatenate(numbers))

    chosen = {at: each for at, each in enumerate(input_splits) if isinstance(each, ParquetSplit)}
    with ThreadPoolExecutor(pa.cpu_count(), "rlprep-why") as pool:
        return dict(zip(chosen, pool.map(find, chosen.values()), strict=True))


def lack_rewards(logs: Sequence[Source], spec: Spec, asked: Asked) -> bool:
    """Tell whether all reward logs can be searched, and hold no row with the id or with a key of its steps."""
    for log, section in zip(logs, spec.rewards.sections, strict=True):
        roles, is_made = RewardColumns.of(spec, section), wanted_by([*section.derive])
        names = [*roles.ids, *roles.key]
        if any(is_made(name) or is_made(name.partition(".")[0]) or name in ORDER_COLUMNS for name in names):
            return False
        for input_split in log.input_splits:
            if not isinstance(input_split, ParquetSplit):
                return False
            for rows in Preparation().rows(input_split, wanted_by(names)):
                with rows.located():
                    if asked.is_logged(reward_ids(rows.columns, roles, spec)).any():
                        return False
    return True


def telling_numbers(found: Collection[Found], at_fault: Collection[int]) -> Ints:
    """Return the numbers of the rows whose states can decide an outcome: the last, the repeated and the faulty."""
    numbers, counts = np.unique(np.concatenate([each.numbers for each in found]), return_counts=True)
    return np.concatenate([numbers[counts > 1], numbers[-1:], np.array([*at_fault, LOWEST], np.int64)])


@dataclass(frozen=True)
class FoundSplit(InputSplit):
    """This yields some rows of a Parquet input split. Where no row is `telling`, heavy columns are left null."""

    knows_rows = is_native = True

    whole: ParquetSplit
    positions: Ints
    telling: Ints  # positions too
    is_light: Callable[[str], bool]

    @classmethod
    def of(cls, whole: InputSplit, found: Found, telling: Ints, is_light: Wanted) -> "FoundSplit":
        assert isinstance(whole, ParquetSplit)
        own = found.positions[np.isin(found.numbers, telling)]
        return cls(whole.path, 0, whole, found.positions, own, is_light, name=whole.name, constants=whole.constants)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        if not len(self.positions):
            return
        with open_parquet(self.path) as file:
            edges = offsets_of(np.array([file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]))
        for group in np.unique(np.searchsorted(edges, self.positions) - 1).tolist():
            own = self.positions[(self.positions > edges[group]) & (self.positions <= edges[group + 1])]
            yield from self._group(replace(self.whole, groups=[group], rows_before=int(edges[group])), own, wanted)

    def _group(self, group: ParquetSplit, positions: Ints, wanted: Wanted) -> Iterator[Chunk]:
        is_whole, left_out = np.isin(positions, self.telling).any(), set()

        def is_read(name: str) -> bool:
            if wanted(name) and not (is_whole or self.is_light(name)):
                left_out.add(name)
            return wanted(name) and name not in left_out

        for chunk in group.chunks(is_read):
            if (is_own := np.isin(chunk.positions, positions)).any():
                rows = keep(chunk.rows, is_own)
                for name in sorted(left_out):
                    rows = rows.append_column(name, pa.nulls(len(rows)))
                yield Chunk(rows, chunk.positions[is_own])
            if len(chunk.positions) and chunk.positions[-1] >= positions[-1]:
                return
