"""Tests whole episodes with `episodes.filter`, an SQL aggregate.

Each row brings the values that the aggregate reads. They travel as text, so that a row which is carried to the next day
fits there whatever types that day's sample suggests.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, counted, excerpt
from rlprep.pipelines.decode.columns import CellError, Columns
from rlprep.pipelines.decode.kinds import ColumnType, Kind, Kinds, common_kind, interleaved, is_logged_as_text
from rlprep.pipelines.decode.paths import Cells, Path
from rlprep.pipelines.decode.sql import session
from rlprep.pipelines.decode.sql.binding import EPISODE
from rlprep.pipelines.decode.sql.expression import Expression, Values, alike
from rlprep.pipelines.decode.sql.session import SqlError
from rlprep.pipelines.kernels.rows import Arrays, EpisodeRows
from rlprep.pipelines.kernels.segments import Flags, Ints, Segments, to_numpy
from rlprep.pipelines.stages.episode_filter import FILTER_COLUMN, EpisodeFilter
from rlprep.pipelines.stages.stats import Stats
from rlprep.pipelines.stages.unsampled import Unsampled
from rlprep.transform.values import fold

_UNTESTED = "episodes.filter untested"


@dataclass(frozen=True)
class SqlFilter(EpisodeFilter):
    expression: Expression
    unsampled: Unsampled

    def reads(self) -> list[str]:
        return [path.dotted for path in self.expression.paths]

    def decode(self, columns: Columns) -> Arrays:
        """The struct is null only in a row that was carried before the filter read that path."""
        decoded = {}
        for path in self.expression.paths:
            found = path.find(columns)
            text = _spelled(self.expression.types[path], found) if found else pa.nulls(len(columns), pa.string())
            is_logged = pa.repeat(found is not None, len(columns))
            decoded[_column_of(path)] = pa.StructArray.from_arrays([text, is_logged], ["text", "is_logged"])
        return decoded

    def keeps(self, rows: EpisodeRows, due: Callable[[EpisodeRows], Flags]) -> tuple[Flags, Stats]:
        if not len(rows):
            return super().keeps(rows, due)
        paths, is_due, is_untested = self.expression.paths, due(rows), np.zeros(len(rows), bool)
        for path in paths:
            is_untested |= rows.episodes.any(~rows.has(_column_of(path)))
        fields = {path: rows[_column_of(path)].flatten() for path in paths}
        values = {path: Cells(text, untyped=True) for path, (text, _) in fields.items()}
        kinds = {path: _by_episode(self._stored.types[path], values[path], rows.episodes) for path in paths}
        passes = np.zeros(rows.episode.max() + 1, bool)
        for index, own in alike(kinds, len(rows)):
            for failed, cause in self._test(own, values, rows.episode, index[~is_untested[index]], passes):
                if is_due[failed]:  # an open episode is carried, and its later rows may mend it
                    episode = f"the episode {excerpt(rows['id'][failed].as_py())}"
                    raise InputError(self.expression.failure(cause, episode))
        counts = self.unsampled.counts(path for path, (_, is_logged) in fields.items() if is_logged.true_count)
        counts[_UNTESTED] = int((is_untested & is_due & rows.episodes.first).sum())
        return passes[rows.episode] | is_untested, Stats(prepared=Counter(counts))

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        notices = self.unsampled.notices(counts, is_dated)
        if count := counts[_UNTESTED]:
            notices.append(
                f"episodes.filter keeps {counted(count, 'episode')} untested, since rows of theirs were carried before "
                "it read these columns; to test them, build again from the day on which they began"
            )
        return notices

    @cached_property
    def _stored(self) -> Expression:
        """Return the expression with the types of the text that `decode` has made."""
        types = {
            path: own if own.kind == Kind.TEXT else replace(own, decimal=".", kind=_STORED.get(own.kind, own.kind))
            for path, own in self.expression.types.items()
        }
        return replace(self.expression, types=types)

    def _test(
        self, kinds: Mapping[Path, Kind], values: Values, episode: Ints, index: Ints, passes: Flags
    ) -> Iterator[tuple[int, str]]:
        """Set `passes` for the episodes of these rows. Yield a row of each on which the test fails, with the cause."""
        if not len(index):
            return
        try:
            query, table = self._stored.query(kinds, values, index)
            table = table.append_column(EPISODE, pa.array(episode[index]))
            result = session.selected(table, f'"{EPISODE}", {query.sql}', f'"{EPISODE}"')
        except (SqlError, CellError) as error:
            if len(starts := Segments(episode[index]).starts) == 1:
                yield int(index[0]), str(error)
                return
            for half in np.split(index, [starts[len(starts) // 2]]):
                yield from self._test(kinds, values, episode, half, passes)
        else:
            passes[to_numpy(result.column(0))] = to_numpy(result.column(1), False)


_STORED = {Kind.OTHER: Kind.NULL}  # a decimal is then read as the number that it spells


def _column_of(path: Path) -> str:
    return f"{FILTER_COLUMN}{replace(path, names=tuple(map(fold, path.names)))}"


def _spelled(own: ColumnType, cells: Cells) -> pa.Array:
    """Return cells as text, with a point in numbers and with times in UTC."""
    parts, is_text = [], is_logged_as_text(cells)
    for index, kinds in alike({Path(()): own.kinds(cells)}, len(cells)):
        (kind,) = kinds.values()
        stays = kind in (Kind.NESTED, Kind.ODD) or (is_text and kind == Kind.DATE)
        try:
            parts.append((index, own.read(cells.at(index), Kind.TEXT if stays else kind).cast(pa.string())))
        except CellError as error:
            raise CellError(index[error.row], str(error)) from None
    return interleaved(parts)


def _by_episode(own: ColumnType, cells: Cells, episodes: Segments) -> Kinds:
    """Give each row the kind that holds all the cells of its episode."""
    sets, which = np.unique(
        np.bitwise_or.reduceat(1 << own.kinds(cells).astype(np.int64), episodes.starts), return_inverse=True
    )
    common = [common_kind(kind for kind in Kind if each >> kind & 1) for each in sets.tolist()]
    return episodes.spread(np.array(common, np.int8)[which])
