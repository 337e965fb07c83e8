"""This reads dsjson, in which each line is one choice among candidates, as a bandit log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlprep.errors import InputError, excerpt
from rlprep.pipelines.formats.dsjson.namespaces import features_of
from rlprep.pipelines.sources.base import Chunk, InputSplit, Source, Wanted
from rlprep.pipelines.sources.json_lines import JsonSplit
from rlprep.pipelines.sources.named import first_records, first_splits, recast, with_splits
from rlprep.schemas.spec import Spec

Record = dict[str, Any]


def recognizes(file: JsonSplit) -> bool:
    """Tell whether a file begins with VW's records. One that has a column named action is someone's own log."""
    records = first_records(file)
    return not any("action" in each for each in records) and any(map(_is_of_vw, records))


def open_source(source: Source, spec: Spec) -> Source:
    files = first_splits(source, JsonSplit)
    ends = {each.path: each for each in files[:1] + files[-1:]}.values()
    decisions = [record for file in ends for record in first_records(file) if not _why_skipped(record)]
    columns = {
        "mdp_id": "EventId" if all(each.get("EventId") for each in decisions) else None,
        "sequence_number": None,
        "possible_actions": "possible_actions",
        "keep": ["pdrop", "chosen_index", "chosen_tag"],
        "types": {"pdrop": "float64", "chosen_index": "int64", "chosen_tag": "string"},
    }
    own: list[InputSplit] = [recast(each, DsjsonSplit) for each in source.input_splits if type(each) is JsonSplit]
    return with_splits(source, "dsjson", own, {"columns": columns})


@dataclass(frozen=True)
class DsjsonSplit(JsonSplit):
    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        return map(self._decisions, super().chunks(wanted))

    def _decisions(self, chunk: Chunk) -> Chunk:
        """Give each decision its roles, beside the keys that it was logged with."""
        # VW drops zeros, which would then be missing from a feature's mean.
        features = self.spec.features
        keeps_zeros = bool(features.normalize or features.from_ or features.method != "reagent")
        unreadable = [(position, text) for position, text in chunk.unreadable if text.lstrip().startswith("{")]
        rows, positions, skipped = [], [], ["are not JSON"] * (len(chunk.unreadable) - len(unreadable))
        for position, record in zip(chunk.positions.tolist(), chunk.rows, strict=True):
            self._check_single_slot(record, position)
            if reason := _why_skipped(record):
                skipped.append(reason)
            elif fault := _fault_of(record):
                unreadable.append((position, fault))
            else:
                try:
                    rows.append(record | _roles(record, keeps_zeros, self.spec.columns.keep))
                    positions.append(position)
                except RecursionError:
                    unreadable.append((position, "its namespaces are nested too deep"))
        notices = [f"lines that {reason} are counted as filtered, since VW skips them" for reason in set(skipped)]
        return replace(
            chunk,
            rows=rows,
            positions=np.array(positions, np.int64),
            unreadable=sorted(unreadable),
            notices=[*chunk.notices, *notices],
            skipped=len(skipped),
            size=2 * chunk.size,
        )

    def _check_single_slot(self, record: Record, position: int) -> None:
        context = _context(record)
        if "_label_ca" in record:
            kind, remedy = "a continuous action (_label_ca)", "columns.action: _label_ca.action"
        elif "_slots" in context:
            is_slate = any(type(each) is dict and "_slot_id" in each for each in _candidates(record))
            kind = "slates (_slots, _slot_id)" if is_slate else "CCB, a conditional contextual bandit (_slots)"
            remedy = "input.unnest: _outcomes"
        else:
            return
        raise InputError(
            f"{self.place(position)} is dsjson for {kind}, and only single-slot decisions are read.\n"
            f"To read it as plain JSON, set input.format: jsonl and name its columns, as in {remedy}."
        )


def _is_of_vw(record: Record) -> bool:
    is_dangling = "RewardValue" in record and "EventId" in record and "EnqueuedTimeUtc" in record
    return is_dangling or "_multi" in _context(record) or ("_label_ca" in record and "c" in record)


def _context(record: Record) -> Record:
    context = record.get("c")
    return context if type(context) is dict else {}


def _candidates(record: Record) -> list[Any]:
    candidates = _context(record).get("_multi")
    return candidates if type(candidates) is list else []


def _why_skipped(record: Record) -> str:
    if "RewardValue" in record and "c" not in record:
        return "hold a reward with no decision"
    if record.get("_skipLearn") is True:
        return "have _skipLearn"
    if record.get("pdrop") == 1:
        return "have a pdrop of 1"
    return "" if record.get("a") else 'rank no action in "a"'


def _fault_of(record: Record) -> str:
    candidates, index = _candidates(record), record.get("_labelIndex")
    if set(map(type, candidates)) != {dict}:
        return "c._multi is no list of candidates"
    if index not in range(len(candidates)):
        return f"_labelIndex is {excerpt(index, 20)}, with {len(candidates)} candidates"
    return ""


def _roles(record: Record, keeps_zeros: bool, kept: list[str]) -> Record:
    """Return a decision's columns. A feature that is `kept`, such as an id with too many values, becomes one too."""
    candidates, index, cost = _candidates(record), int(record["_labelIndex"]), record.get("_label_cost")
    state, *possible = (features_of(each, keeps_zeros) for each in (record["c"], *candidates))
    if not any(possible):  # without their zeros, a log of such candidates would have no column to list them in
        possible = [features_of(each, True) for each in candidates]
    own = {}
    for name in kept:
        shared, *each = (features.pop(name, None) for features in (state, *possible))
        if name not in record and (value := each[index] if shared is None else shared) is not None:
            own[name] = value
    return own | {
        "state_features": state,
        "action": possible[index],
        "possible_actions": possible,
        "reward": 0.0 - cost if isinstance(cost, int | float) and abs(cost) < 1e300 else None,
        "action_probability": record.get("_label_probability"),
        "pdrop": record.get("pdrop"),
        "chosen_index": index,
        "chosen_tag": candidates[index].get("_tag"),
    }
