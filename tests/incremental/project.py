"""A folder with daily logs and a dataset. Days count from 1, and hours from the start of day 1."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq

import rlprep
from rlprep.pipelines.incremental.days import stale_days
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder

START = datetime(2026, 3, 1, tzinfo=UTC)
INSTANT = 1 / 3_600_000_000  # a microsecond, in hours


def ds(day):
    return str(START.date() + timedelta(days=day - 1))


def at(hour):
    return (START + timedelta(microseconds=round(hour / INSTANT))).isoformat()


def step(name, number, hour, reward=1, **more):
    row = {"mdp_id": name, "sequence_number": number, "timestamp": at(hour), "state_features": {"x": number}}
    return row | {"action": "a", "reward": reward, "terminated": False} | more


def last(name, number, hour, reward=1, **more):
    return step(name, number, hour, reward, terminated=True, **more)


def closing(name, number, hour, reward=None):
    return step(name, number, hour, reward, action=None)


def click(name, hour, reward=1, **more):
    return {"mdp_id": name, "timestamp": at(hour), "reward": reward} | more


def counts(ledger):
    return {key: count for key, count in ledger.items() if count}


def merged(spec, changes):
    return spec | {
        key: spec.get(key, {}) | value if isinstance(value, dict) else value for key, value in changes.items()
    }


class Project:
    def __init__(self, home, **changes):
        self.home, self.dataset = home, home / "dataset"
        spec = {
            "input": {"path": home / "steps"},
            "output": {"path": self.dataset},
            "episodes": {"idle_timeout": "6h"},
            "returns": {"gamma": 0.5},
            "checks": {"max_quarantined": 1, "max_unmatched": 1, "allow_empty": True},
        }
        self.spec = merged(spec | ({"rewards": {"path": home / "rewards"}} if "rewards" in changes else {}), changes)

    def log(self, day, steps=(), rewards=()):
        for name, rows in (("steps", steps), ("rewards", rewards)):
            folder = self.home / name / f"ds={ds(day)}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "log.jsonl").unlink(missing_ok=True)
            if rows:
                (folder / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def build(self, first, final=None, engine="local", **changes):
        days = f"{ds(first)}..{ds(final)}" if final else ds(first)
        return rlprep.build(merged(self.spec, changes), engine=engine, date=days)

    def night(self, day, steps=(), rewards=(), /, **changes):
        self.log(day, steps, rewards)
        return self.build(day, **changes)

    def in_full(self, **changes):
        """All days' logs in one build, as a project of its own."""
        whole = Project(self.home / "full")
        whole.spec = merged(self.spec, {"output": {"path": whole.dataset}} | changes)
        rlprep.build(whole.spec)
        return whole

    @property
    def manifest(self):
        return read_manifest(Folder(self.dataset))

    @property
    def stale(self):
        return stale_days(self.manifest)

    def table(self, name, day=None):
        """Rows, each with its split."""
        shards = [shard for shard in self.manifest.shards_of(name) if day is None or shard.day == ds(day)]
        return [
            row | {"split": shard.split}
            for shard in shards
            for row in pq.ParquetFile(self.dataset / shard.path).read().to_pylist()
        ]

    def transitions(self, day=None):
        rows = self.table("transitions", day)
        keyed = {(row["mdp_id"], row["sequence_number"]): row for row in rows}
        assert len(keyed) == len(rows), "a step is published twice"
        return keyed

    def column(self, name, day=None):
        return {key: row[name] for key, row in self.transitions(day).items()}

    def published(self, day=None):
        """Transitions by id."""
        return dict(Counter(row["mdp_id"] for row in self.table("transitions", day)))

    def files(self):
        return {path: path.read_bytes() for path in self.dataset.rglob("*") if path.is_file()}
