"""This finds what the dataset itself holds of an id, which is its published, quarantined and carried rows."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from rlprep.arrays import keep
from rlprep.errors import excerpt
from rlprep.loader.shards import open_shard
from rlprep.pipelines.kernels.segments import matches, plain
from rlprep.pipelines.stages.read import stored_block
from rlprep.pipelines.why import causes
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.rows import STEPS, Row
from rlprep.schemas.manifest import Manifest, Run, Shard
from rlprep.schemas.tables import QUARANTINE
from rlprep.storage import Folder

_HELD = ("published", "quarantined", "carried_out")
_MOST_MENTIONS = 3
_LONGEST_MENTION = 500  # the quarantine keeps less of a line


class StoredRows:
    def __init__(self, folder: Folder, manifest: Manifest, asked: Asked) -> None:
        self.folder, self.manifest, self.asked = folder, manifest, asked
        self._days: dict[str | None, list[Row]] = {}
        self._mentions: list[tuple[str | None, dict[str, Any]]] = []

    def of_day(self, day: str | None) -> list[Row]:
        if day not in self._days:
            shards = [shard for shard in self.manifest.shards if shard.day == day]
            has_transitions = any(shard.table == "transitions" for shard in shards)
            readers = {"quarantine": self._quarantined, "carry": self._carried}
            readers |= {"transitions": self._transitions} if has_transitions else {"episodes": self._episodes}
            shards = [shard for shard in shards if shard.table in readers and shard.split != "filtered"]
            with ThreadPoolExecutor(pa.cpu_count(), "rlprep-why") as pool:
                found = pool.map(lambda shard: list(readers[shard.table](shard)), shards)
                self._days[day] = [row for rows in found for row in rows]
        return self._days[day]

    def note_absent(self, day: str | None) -> None:
        """Spare the search of a day that had no row of the id to store."""
        self._days.setdefault(day, [])

    def agree_with(self, day: str | None, rows: list[Row]) -> bool:
        """Tell whether these are the outcomes that the dataset holds, as far as it holds any."""

        def held(rows: list[Row]) -> Counter[tuple[object, ...]]:
            return Counter(
                (
                    row.logged_id if is_carried else row.mdp_id,
                    row.sequence_number,
                    row.outcome,
                    row.reason,
                    row.at_fault,
                )
                for row in rows
                if row.log == STEPS and row.outcome in _HELD
                if not (is_carried := row.outcome == "carried_out") or self.asked.columns  # a digest is not carried
            )

        return held(rows) == held(self.of_day(day))

    def mentions(self, runs: list[Run]) -> list[str]:
        """Return a notice for the first few lines that could not be parsed, and in which the id's text occurs."""
        days = {run.day for run in runs}
        rows = sorted(
            (row for day, row in self._mentions if day in days), key=lambda row: (row["file"], row["position"])
        )
        return [
            f"{row['file']}, {row['unit']} {row['position']} is quarantined as unreadable and counts for no id, but "
            f"its text holds this one: {excerpt(row['text'], 100)}"
            for row in rows[:_MOST_MENTIONS]
        ]

    def _own(self, shard: Shard, columns: list[str]) -> Iterator[dict[str, Any]]:
        with open_shard(self.folder, self.manifest.version, shard) as file:
            for group in range(file.metadata.num_row_groups):
                is_own = self.asked.is_published(file.read_lean(group, ["mdp_id"])["mdp_id"].combine_chunks())
                if is_own.any():
                    yield from keep(file.read(group, ["mdp_id", *columns]), is_own).to_pylist()

    def _step(self, shard: Shard, mdp_id: str, number: int, outcome: str) -> Row:
        cause, day = causes.OF_STEPS[outcome], shard.day
        logged_id = self.asked.stream_of(mdp_id)
        return Row(STEPS, mdp_id, logged_id, outcome, *cause, number, split=shard.split, read_on=day, day=day)

    def _transitions(self, shard: Shard) -> Iterator[Row]:
        for row in self._own(shard, ["sequence_number"]):
            yield self._step(shard, row["mdp_id"], row["sequence_number"], "published")

    def _episodes(self, shard: Shard) -> Iterator[Row]:
        for episode in self._own(shard, ["sequence_number", "terminated", "has_final_state"]):
            *numbers, last = episode["sequence_number"]
            has_next = episode["terminated"] or episode["has_final_state"]
            yield from (self._step(shard, episode["mdp_id"], number, "published") for number in numbers)
            yield self._step(shard, episode["mdp_id"], last, "published" if has_next else "no_next_state")

    def _quarantined(self, shard: Shard) -> Iterator[Row]:
        word = rf"(^|[^\pL\pN_]){_literal(self.asked.stream_of(self.asked.text))}([^\pL\pN_]|$)"
        with open_shard(self.folder, self.manifest.version, shard) as file:
            for group in range(file.metadata.num_row_groups):
                table = file.read(group, QUARANTINE.names)
                lines = keep(table, matches(plain(table["text"]), word)).slice(0, _MOST_MENTIONS)
                self._mentions += [(shard.day, row) for row in lines.to_pylist()]
                ids = plain(table["mdp_id"])
                own = keep(table, self.asked.is_published(ids) | self.asked.is_logged(ids)).drop_columns("text")
                rows = (self._rejected(shard, **row) for row in own.to_pylist())
                yield from (row for row in rows if row.logged_id in self.asked.logged_ids)

    def _rejected(self, shard: Shard, mdp_id: str, **row: Any) -> Row:
        is_step, has_names = shard.split == STEPS, bool(self.manifest.spec["actions"].get("names"))
        has_number = row["sequence_number"] is not None
        cause, key = causes.of_quarantine(row["reason"], row["at_fault"], has_number, is_step, has_names)
        key = key if is_step else None  # the dataset does not say which reward log it came from
        is_alone = not has_number if is_step else row["at_fault"]  # it was taken out before any stream was cut
        logged_id = mdp_id if is_alone else self.asked.stream_of(mdp_id)
        return Row(shard.split, mdp_id, logged_id, "quarantined", cause, key, **row, read_on=shard.day, day=shard.day)

    def _carried(self, shard: Shard) -> Iterator[Row]:
        table = stored_block(self.folder, shard).select(["id", "number", "file", "unit", "position"])
        for row in keep(table, self.asked.is_logged(plain(table["id"]))).to_pylist():
            name, number, cause = row.pop("id"), row.pop("number"), causes.OF_STEPS["carried_out"]
            yield Row(shard.split, name, name, "carried_out", *cause, number, **row, read_on=shard.day, day=shard.day)


def _literal(text: str) -> str:
    """Spell a text so that a regular expression of Arrow's matches it as it is."""
    return "".join(f"\\x{{{ord(char):x}}}" for char in text[:_LONGEST_MENTION])
