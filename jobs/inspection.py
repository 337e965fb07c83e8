"""This module gathers the facts that `rlprep inspect` prints, and lays them out as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rlprep.arrays import keep
from rlprep.errors import InputError, excerpt, listing
from rlprep.jobs.summary import printable, short, summary
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.actions.open import shortened, show_logged
from rlprep.pipelines.kernels.dense import show_features
from rlprep.pipelines.stages.quarantine import describe
from rlprep.schemas.images import clip_columns
from rlprep.schemas.manifest import Manifest, Shard
from rlprep.schemas.tables import ACTION_ID, QUARANTINE
from rlprep.storage import Folder
from rlprep.transform.ids import FIRST_KNOWN
from rlprep.transform.stored import parse_fit

Row = dict[str, Any]
_EXAMPLES_PER_REASON = 3


def dataset_facts(folder: Folder, manifest: Manifest) -> Row:
    """Return the latest build's counts, warnings and some quarantined rows, as `inspect --json` prints them."""
    run = manifest.latest
    shards = [shard for shard in manifest.shards_of("quarantine") if shard.day == run.day]
    examples: list[Row] = []
    for shard in shards[:8]:
        quarantined = _read(folder, shard).read(QUARANTINE.names)
        culprits = keep(quarantined, quarantined["at_fault"])
        for reason in pc.unique(culprits["reason"]).to_pylist():
            room = _EXAMPLES_PER_REASON - sum(row["reason"] == reason for row in examples)
            examples += keep(culprits, pc.equal(culprits["reason"], reason)).slice(0, room).to_pylist()
    rows: dict[str, Counter[str]] = {table: Counter(dict.fromkeys(manifest.splits, 0)) for table in manifest.schemas}
    for shard in manifest.shards:
        rows.get(shard.table, Counter())[shard.split] += shard.rows
    shown = (
        "day",
        "build_id",
        "created",
        "ledger",
        "reward_ledger",
        "reward_ledgers",
        "quarantine",
        "endings",
        "notices",
        "warnings",
    )
    return {key: value for key, value in asdict(run).items() if key in shown} | {
        "version": manifest.version,
        "days": [each.day for each in manifest.runs if each.day],
        "rows": rows,
        "features": manifest.features,
        "ids": manifest.inferred.get("id_lengths", {}),
        "action_kind": manifest.action_kind,
        "actions": manifest.actions,
        "quarantine_files": [folder.locate(shard.path) for shard in shards],
        "quarantine_examples": examples,
    }


def dataset_text(folder: Folder, manifest: Manifest, facts: Row) -> str:
    lines = [summary(manifest, manifest.latest, folder.location)]
    if days := facts["days"]:
        totals = (
            f"{table}: {listing(f'{split} {count:,}' for split, count in rows.items())}"
            for table, rows in facts["rows"].items()
        )
        lines += ["", f"All {len(days):,} days, {days[0]}..{days[-1]}. " + "; ".join(totals)]
    if files := facts["quarantine_files"]:
        lines += ["", "Some rows that sent their episodes to quarantine:"]
        lines += [f"  {_describe(row)}" for row in facts["quarantine_examples"]]
        lines += [f"Every quarantined row, with reason, file and position: {listing(map(short, files), 2)}"]
    return "\n".join(lines)


def episode_facts(folder: Folder, manifest: Manifest, mdp_id: str) -> Row:
    """Return an episode's published and quarantined rows, and how many of its rows are carried."""
    transitions = sorted(_rows_of(folder, manifest, "transitions", mdp_id), key=_number_of)
    facts = {
        "mdp_id": mdp_id,
        "transitions": transitions,
        "episodes": [] if transitions else list(_rows_of(folder, manifest, "episodes", mdp_id)),
        "quarantined": sorted(_rows_of(folder, manifest, "quarantine", mdp_id), key=_number_of),
        "carried": _count_carried(folder, manifest, mdp_id),
    }
    if not any(value for key, value in facts.items() if key != "mdp_id"):
        shards = [shard for table in manifest.schemas for shard in manifest.shards_of(table)]
        known = (
            _read(folder, shards[0]).read_row_group(0, ["mdp_id"])["mdp_id"].unique()[:5].to_pylist() if shards else []
        )
        raise InputError(
            f"{folder} has no episode {excerpt(mdp_id)}. It was not logged, was filtered, or made no transition.\n"
            f"Some that it has: {printable(listing(known))}."
        )
    return facts | _logged_ids(folder, manifest, facts)


def _logged_ids(folder: Folder, manifest: Manifest, facts: Row) -> Row:
    """For each of `features.ids`, return the logged id behind each number in an episode's rows."""
    if not manifest.inferred.get("id_lengths"):
        return {}
    logged = {}
    for name, vocabulary in parse_fit(folder.read(manifest.transform), manifest.transform).ids.items():
        values, numbers = vocabulary.values, {number for row in _steps(facts) for number in row[f"{name}_ids"]}
        logged[name] = {str(each): values[each - FIRST_KNOWN] for each in sorted(numbers) if each >= FIRST_KNOWN}
    return {"ids": logged}


def _steps(facts: Row) -> list[Row]:
    return facts["transitions"] or [step for episode in facts["episodes"] for step in _steps_of(episode)]


def episode_text(manifest: Manifest, facts: Row) -> str:
    rows = _steps(facts)
    lines = [f"Episode {printable(facts['mdp_id'])}"]
    if rows:
        returns, last = manifest.spec["returns"], rows[-1]
        ending = "terminated" if last["terminated"] else "truncated" if last["truncated"] else "no end"
        lines[0] += f": split {last['split']}, {len(rows):,} rows, {ending}"
        lines += [
            listing(f"{key} {value}" for key, value in returns.items() if value is not None),
            "",
            *_table(manifest, rows, facts.get("ids", {})),
        ]
        has_plain_values = "reward_timeline" not in last and returns["n_step"] == 1 and not returns["horizon"]
        if "episode_value" in last and has_plain_values:
            lines += ["", "Each value is the reward plus the discount times the next value."]
            if last["truncated"] and last["episode_value"] not in (None, last["reward"]):
                lines += ["The last value also counts one more step, which has no next state and so makes no row."]
        if any(line.endswith("...") or "...  " in line for line in lines):
            lines += ["Add --json to see every feature."]
    if facts["quarantined"]:
        lines += ["", "Quarantined (* marks the rows at fault):"]
        lines += [f"{'*' if row['at_fault'] else ' '} {_describe(row)}" for row in facts["quarantined"]]
    if facts["carried"]:
        lines += ["", f"{facts['carried']:,} rows are carried to the next day."]
    return "\n".join(lines)


def _number_of(row: Row) -> int:
    return row["sequence_number"] or 0


def _describe(row: Row) -> str:
    return printable(describe(row | {"file": short(row["file"])}))


def _read(folder: Folder, shard: Shard) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(folder.open(shard.path))
    except (FileNotFoundError, pa.ArrowInvalid):
        raise InputError(f"{folder.locate(shard.path)} is missing or damaged.\nBuild the dataset again.") from None


def _rows_of(folder: Folder, manifest: Manifest, table: str, mdp_id: str) -> Iterator[Row]:
    shown = QUARANTINE.names if table == "quarantine" else None
    for shard in manifest.shards_of(table):
        file = _read(folder, shard)
        for group in range(file.num_row_groups):
            matches = pc.equal(file.read_row_group(group, ["mdp_id"])["mdp_id"], mdp_id)
            if pc.any(matches).as_py():
                rows = keep(file.read_row_group(group, shown), matches)
                rows = rows.drop_columns(list(clip_columns(manifest).intersection(rows.column_names)))
                yield from (row | {"split": shard.split} for row in rows.to_pylist())


def _count_carried(folder: Folder, manifest: Manifest, mdp_id: str) -> int:
    shards = [shard for shard in manifest.shards_of("carry", "steps") if shard.day == manifest.runs[-1].day]
    ids = (pa.ipc.open_stream(folder.read(shard.path)).read_all()["id"] for shard in shards)
    return sum(pc.sum(pc.equal(each, mdp_id)).as_py() or 0 for each in ids)


def _steps_of(episode: Row) -> list[Row]:
    """Turn a row of the episodes table into one row for each step."""
    lists = {name: value for name, value in episode.items() if isinstance(value, list)}
    return [episode | {name: value[step] for name, value in lists.items()} for step in range(episode["length"])]


def _numbers(values: list[float | None]) -> str:
    return f"[{', '.join('null' if value is None else format(value, '.7g') for value in values)}]"


def _ids(numbers: list[int], logged: dict[str, str]) -> str:
    return shortened(" ".join(f"{logged.get(str(number), '(unseen)')}:{number}" for number in numbers if number))


def _table(manifest: Manifest, rows: list[Row], ids: dict[str, dict[str, str]]) -> list[str]:
    """Lay an episode's steps out as aligned lines, leaving out the columns that are empty."""

    def number(column: str) -> list[str]:
        return ["" if row.get(column) is None else f"{row[column]:.7g}" for row in rows]

    def numbers(column: str) -> list[str]:
        return [_numbers(row[column]) if is_slate and row.get(column) is not None else "" for row in rows]

    is_looked_up = manifest.spec["actions"].get("lookup")
    is_slate = action_space(manifest.action_kind).is_slate
    number_type = pa.timestamp("us") if manifest.inferred["number_is_time"] else pa.int64()
    columns = {
        "number": [str(pa.scalar(row["sequence_number"], number_type)) for row in rows],
        ACTION_ID: [show_logged(row[ACTION_ID]) if is_looked_up else "" for row in rows],
        "action": [action_space(manifest.action_kind).show(manifest.actions, row) for row in rows],
        "probability": number("action_probability"),
        "probabilities": numbers("slate_probabilities"),
        "rewards": numbers("slate_rewards"),
        "reward": number("reward"),
        "discount": number("discount"),
        "value": number("episode_value"),
        **{f"{name}_ids": [_ids(row[f"{name}_ids"], logged) for row in rows] for name, logged in ids.items()},
        "state": [show_features(manifest.features, row, "state_features") for row in rows],
    }
    shown = [[name, *map(printable, cells)] for name, cells in columns.items() if any(cells)]
    widths = [max(map(len, cells)) for cells in shown]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in zip(*shown, strict=True)
    ]
