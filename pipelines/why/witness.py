"""This watches `assemble` decide about one id's rows, and describes each row with the rule that decided it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.pipelines.kernels.rows import EpisodeRows, conformed
from rlprep.pipelines.kernels.segments import LOWEST, Flags, Ints, Segments
from rlprep.pipelines.stages.assemble.bucket import Bucket
from rlprep.pipelines.stages.assemble.matches import Matches
from rlprep.pipelines.stages.assemble.observer import Decisions, Observer
from rlprep.pipelines.stages.assemble.outcomes import Outcome
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.quarantine import CARRIED_IN, REJECTED, SOUND, Origins
from rlprep.pipelines.why import causes
from rlprep.pipelines.why.asked import Asked
from rlprep.pipelines.why.causes import Cause
from rlprep.pipelines.why.rows import STEPS, Row
from rlprep.schemas.tables import REASONS

_PLACE = ("piece", "position", "file", "unit")


class Witness(Observer):
    def __init__(self, job: Job, asked: Asked, origins: Origins, log_of: dict[int, str], day: str | None) -> None:
        """`log_of` names the log of each input split."""
        self._rules, self._spec = job.episodes, job.reading.logs[STEPS].spec
        self._asked, self._origins, self._log_of, self._day = asked, origins, log_of, day
        self._rows: list[Row] = []
        self._parts: dict[tuple[str, int], str] = {}  # the episode that each filtered row of a stream lies in

    def note_decisions(self, decisions: Decisions) -> None:
        bucket = decisions.bucket
        self._rows += self._steps(decisions)
        for matches, outcomes in decisions.settled.rewards.logs:
            self._rows += self._rewards(decisions, matches, outcomes)
        for _, _, table in bucket.rejected:
            self._rows += self._rejected(table)
        for row in bucket.tables["filtered"].to_pylist() if "filtered" in bucket.tables else ():
            self._parts[self._asked.stream_of(row["id"]), row["number"]] = self._asked.episode_of(row["id"])

    def rows(self, filtered: list[dict[str, Any]]) -> list[Row]:
        """Return all that was seen, and the rows that a filter took before that."""
        rows = list(self._rows)
        for row, place in zip(filtered, self._places(pa.Table.from_pylist(filtered, REJECTED)), strict=True):
            log = self._spec.rewards.title(row["section"] or 0) if "section" in row else STEPS
            name, number = row["id"], row["number"]
            episode = (
                self._asked.episode_of(row["episode"]) if "episode" in row else self._parts.get((name, number), name)
            )
            rows.append(Row(log, episode, name, "filtered", *_within(log, row["cause"]), number, **place))
        return [row for row in rows if self._asked.columns or row.mdp_id in (self._asked.text, *self._asked.stepless)]

    def _steps(self, decisions: Decisions) -> Iterator[Row]:
        bucket, outcomes, linked = decisions.bucket, decisions.settled.outcomes, decisions.steps.linked.steps
        rows, found = bucket.rows, self._step_causes(decisions)
        splits = dict(zip(linked.index.tolist(), decisions.steps.split.tolist(), strict=True))
        for index, number, names, place in zip(
            rows.index.tolist(), rows.number.tolist(), self._names(bucket, rows), self._places_of(rows), strict=True
        ):
            outcome, reason, at_fault = _name(outcomes.outcome[index]), None, bool(outcomes.at_fault[index])
            if outcome == "quarantined":
                reason = REASONS[outcomes.reason[index]]
                found[index] = causes.of_quarantine(reason, at_fault, True, True, bool(self._spec.actions.names))
            split = self._rules.splitter.names[splits[index]] if outcome in ("published", "no_next_state") else None
            yield Row(
                STEPS, *names, outcome, *found[index], number, reason=reason, at_fault=at_fault, split=split, **place
            )

    def _step_causes(self, decisions: Decisions) -> dict[int, Cause]:
        """Return the cause for each row that is not quarantined, by its place in the bucket."""
        bucket, settled, linked = decisions.bucket, decisions.settled, decisions.steps.linked
        rows, distinct, options = bucket.rows, settled.distinct, self._spec.episodes
        outcome = settled.outcomes.outcome[rows.index]

        def among(chosen: EpisodeRows, marked: Flags) -> Flags:
            return np.isin(rows.index, chosen.index[marked])

        is_copy, is_filtered = outcome == Outcome.DUPLICATE, outcome == Outcome.FILTERED
        is_seen = np.isin(rows.index, settled.seen.index)
        keys, time = Segments(rows.episode, rows.number), np.where(is_seen, LOWEST, rows.values("time", LOWEST))
        lengths = distinct.episodes.count(~self._rules.log.closing_rows(distinct))
        first_that_holds = [
            (outcome == Outcome.PUBLISHED, "published"),
            (outcome == Outcome.CLOSING, "reset" if options.autoreset else "closing"),
            ((outcome == Outcome.NO_NEXT_STATE) & among(linked.steps, linked.unflagged), "unflagged"),
            (outcome == Outcome.NO_NEXT_STATE, "no_next_state"),
            (is_copy & is_seen, "seen"),
            (is_copy & (time < keys.max(time)) & (options.on_conflict == "latest"), "superseded"),
            (is_copy, "duplicate"),
            (is_filtered & decisions.lacks_required[rows.episode], "unpaid"),
            (is_filtered & decisions.is_unwanted[rows.episode], "unwanted"),
            (is_filtered & among(distinct, lengths > (options.max_steps or np.inf)), "too_long"),
            (is_filtered, "crosses"),
            *((among(distinct, waits), name) for waits, name in self._rules.increment.waits(bucket, distinct)),
        ]
        conditions, names = zip(*first_that_holds, strict=True)
        chosen = np.select(conditions, names, "carried_out").tolist()
        found = {index: causes.OF_STEPS.get(name) for index, name in zip(rows.index.tolist(), chosen, strict=True)}
        unpaid = dict(zip(rows.index.tolist(), rows.episode.tolist(), strict=True))
        return {index: cause or self._unpaid(decisions, unpaid[index]) for index, cause in found.items()}

    def _unpaid(self, decisions: Decisions, episode: int) -> Cause:
        """Name the first required reward log that has no match for an episode."""
        required = [matches for matches, _ in decisions.settled.rewards.logs if matches.rules.is_required]
        lacking = [
            each for each in required if not (each.in_window & ~each.is_repeat)[each.rows.episode == episode].any()
        ]
        title = self._spec.rewards.title((lacking or required)[0].rules.section)
        return Cause("its episode has no row in this reward log", f"{title}.required")

    def _rewards(self, decisions: Decisions, matches: Matches, outcomes: Ints) -> Iterator[Row]:
        bucket, rows, log = decisions.bucket, matches.rows, self._spec.rewards.title(matches.rules.section)
        reasons = np.full(len(bucket.ids), SOUND)
        np.minimum.at(reasons, bucket.rows.episode, decisions.settled.outcomes.reason[bucket.rows.index])
        numbers = np.where(matches.has_step, np.append(matches.steps.number, 0)[matches.step], LOWEST).tolist()
        is_event, has_key = rows.has("event"), rows.has("key")
        for at, (names, place) in enumerate(zip(self._names(bucket, rows), self._places_of(rows), strict=True)):
            outcome, reason = _name(outcomes[at]), None
            special = {"duplicate": "same_event"} if is_event[at] else {}
            special |= {} if matches.has_step[at] else {"late": "too_late", "carried_out": "awaited"}
            special |= {"unmatched": "keyless"} if has_key[at] else {}
            if outcome == "quarantined":
                reason = REASONS[reasons[rows.episode[at]]]
                cause = causes.of_quarantine(reason, False, True, False, False)
            else:
                cause = _within(log, causes.OF_REWARDS[special.get(outcome, outcome)])
            number = None if numbers[at] == LOWEST else numbers[at]
            yield Row(log, *names, outcome, *cause, number, reason=reason, reward=float(matches.reward[at]), **place)

    def _rejected(self, table: pa.Table) -> Iterator[Row]:
        """Describe the rows that the read stage has quarantined alone."""
        for row, place in zip(table.to_pylist(), self._places(table), strict=True):
            log, name, number, reason = self._title(row["piece"]), row["id"], row["number"], row["reason"]
            cause = _within(log, causes.of_quarantine(reason, True, number is not None, log == STEPS, False))
            yield Row(log, name, name, "quarantined", *cause, number, reason=reason, at_fault=True, **place)

    def _title(self, input_split: int) -> str:
        log = self._log_of[input_split]
        return log if log == STEPS else self._spec.rewards.title(int(log.partition(".")[2] or 0))

    def _names(self, bucket: Bucket, rows: EpisodeRows) -> list[tuple[str, str]]:
        """Return each row's episode and logged id."""
        names = [(self._asked.episode_of(name), self._asked.stream_of(name)) for name in bucket.ids.to_pylist()]
        return [names[episode] for episode in rows.episode.tolist()]

    def _places_of(self, rows: EpisodeRows) -> list[dict[str, Any]]:
        return self._places(conformed(pa.table({name: rows[name] for name in _PLACE if name in rows}), REJECTED))

    def _places(self, table: pa.Table) -> list[dict[str, Any]]:
        places = self._origins.resolve(table).select(["file", "unit", "position"]).to_pylist()
        days = (None if piece == CARRIED_IN else self._day for piece in table["piece"].to_pylist())
        return [place | {"read_on": read_on, "day": self._day} for place, read_on in zip(places, days, strict=True)]


def _name(outcome: int) -> str:
    return Outcome(outcome).name.lower()


def _within(log: str, cause: Cause) -> Cause:
    """Put a reward log's key under its section."""
    return cause._replace(key=f"{log}.{cause.key}") if cause.key and log != STEPS else cause
