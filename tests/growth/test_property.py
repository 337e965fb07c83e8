"""Random days with launches, new features and erasures, against one full build without the erased ids."""

import os
import zlib
from dataclasses import replace

import numpy as np
import pytest

import rlprep
from rlprep.pipelines.incremental.growth import rewrite
from rlprep.pipelines.planning import sizing
from rlprep.pipelines.stages import write
from tests.erasure.traces import assert_whole, traces
from tests.growth.projects import CLOSED, growing, rows_of, transform
from tests.incremental.project import ds, merged
from tests.incremental.random_logs import DAYS, RandomLog
from tests.incremental.reference import Step

SEEDS = int(os.environ.get("RLPREP_SEEDS", "3"))


def named(name):
    """Return an id that the compressed bytes of other ids do not spell by chance."""
    return f"<{name}-{zlib.crc32(name.encode()):x}>"


_FRIENDS = [named(f"id{at}") for at in range(6)]
_VALUES = {
    "colour": ["red", "blue", "amber", "teal"],
    "level": [5, 7, 2, 6],
    "tags": [("m",), ("m", "z"), ("b", "m"), ()],
    "age": [0.5, 31.25, 7.75],
    "friend": _FRIENDS,
    "10": [1, 0],
}
_ITEMS = ["item-m", "item-z", "item-b", "item-a"]
_LAUNCHED = ["zoom", "back", "jump"]


class GrowingLog(RandomLog):
    """Each action, value and id has a first day. Rows of `train` show all of them in that day's first hour.

    Without those, a value that `valid` had first would be absent there, and present in a full build.
    """

    def __init__(self, seed):
        pick = np.random.default_rng(seed)
        self.key_day = int(pick.integers(1, 4))
        names = [*((name, value) for name, own in _VALUES.items() for value in own), *_ITEMS, *_LAUNCHED]
        self.first_day = {name: int(pick.choice([1, *range(max(self.key_day, 2), 5)])) for name in names}
        self.first_day |= dict.fromkeys(["left", "right", "wait", _ITEMS[0]], 1)
        super().__init__(seed)
        for day in range(1, 5):
            for at in range(36):
                known = {name: self._known(day, own, name) for name, own in _VALUES.items()}
                state = {"x": at / 7} | {name: own[at // 6 % len(own)] for name, own in known.items() if own}
                herald = Step(f"herald{day}-{at}", 0, 24 * day - 24, "left", 1, True, state=tuple(state.items()))
                self.steps[day].append(herald)
                self.punctual.add(herald.id)

    def spec(self):
        features = {"ids": {"items": {"length": 2}}, "method": "standard" if self.seed % 5 == 4 else "reagent"}
        features["normalize"] = self.normalize or self.seed % 5 in (1, 4)
        return merged(super().spec(), {"features": features})

    def actions_of(self, day):
        return self._known(day, ["left", "right", "wait", *_LAUNCHED])

    def logged(self, day):
        steps, rewards = super().logged(day)
        for row, step in zip(steps, self.steps[day], strict=True):
            # A repeat must equal its first copy, so all that varies comes from the row's id and number.
            own, chance = self._day_of(step), sum(step.id.encode()) + step.number
            actions, items = self.actions_of(own), self._known(own, _ITEMS)
            row["action"] = step.action and actions[chance % len(actions)]
            row["possible_actions"] = actions if chance % 3 else None
            row["items"] = [items[(chance + at) % len(items)] for at in range(chance % 4)]
        return [[row | {"mdp_id": named(row["mdp_id"])} for row in rows] for rows in (steps, rewards)]

    def _day_of(self, step):
        return int(step.id[6]) if step.id.startswith("herald") else int(dict(step.state)["x"] // 10) + 1

    def _known(self, day, values, name=None):
        return [value for value in values if self.first_day[(name, value) if name else value] <= day]

    def _state(self, hour):
        pick, day = self.random, hour // 24 + 1
        known = {name: self._known(day, own, name) for name, own in _VALUES.items()}
        state = {name: pick.choice(own) for name, own in known.items() if own and pick.random() < 0.6}
        return tuple(({"x": 10 * (day - 1) + pick.random()} | state).items())

    def _deliver(self, log, row, delay, is_punctual):
        """No row comes before the day whose values it has."""
        if isinstance(row, Step) and self._day_of(row) > (row.hour + delay) // 24 + 1:
            row = replace(row, state=(("x", 0.5),))
        super()._deliver(log, row, delay, is_punctual)


def with_masks_of_its_day(row, allowed):
    """Return a full build's row, in which only these actions may be possible."""
    if not isinstance(row, dict):
        return row
    return {
        name: (np.array(value) & allowed).tolist() if name.endswith("_mask") else with_masks_of_its_day(value, allowed)
        for name, value in row.items()
    }


def comparable(project, table, ids):
    """Return the rows that do not depend on where the days end, each with its day."""
    is_continuing = project.spec["episodes"]["continuing"]
    rows = {}
    for day in [None] if project.manifest.latest.day is None else range(1, DAYS + 1):
        for row in (row for row in project.table(table, day) if row["mdp_id"] in ids):
            if is_continuing:  # a day cannot know where the log will stop
                del row["truncated"], row["step_index"]
            if not is_continuing or row["episode_value_complete"]:
                rows[row["mdp_id"], str(row["sequence_number"])] = row, day
    return rows


@pytest.mark.parametrize("seed", range(SEEDS))
def test_days_that_grow_and_forget_equal_one_full_build_but_for_earlier_masks(tmp_path, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(sizing, "_BUCKET_BYTES", 30_000)
        monkeypatch.setattr(write, "ROW_GROUP_BYTES", 2000)
        monkeypatch.setattr(rewrite, "_TASK_BYTES", 50_000)
    log = GrowingLog(seed)
    project, clean = (growing(tmp_path / name, **log.spec()) for name in ("days", "clean"))
    erasures = {day: log.random.sample(_FRIENDS, 2) for day in log.random.sample(range(1, DAYS + 1), 2)}
    gone, known = {each for own in erasures.values() for each in own}, ([], [])
    for day in range(1, DAYS + 1):
        logs = log.logged(day)
        clean.log(day, *([row for row in rows if row["mdp_id"] not in gone] for rows in logs))
        project.night(day, *logs, **CLOSED if day < log.key_day else {})
        now = project.manifest.features, project.manifest.actions
        assert [own[: len(before)] for own, before in zip(now, known, strict=True)] == list(known)
        if day in erasures:
            rlprep.forget(project.dataset, erasures[day])
        if project.manifest.shards_of("transitions"):  # which fixes the transform
            known = project.manifest.features, project.manifest.actions
    assert_whole(project.dataset)
    assert traces(project.dataset, *gone) == []
    assert sorted(actions := project.manifest.actions) == sorted(log.actions_of(DAYS))

    whole = clean.in_full(features=clean.spec["features"] | CLOSED["features"] | {"from": project.dataset})
    assert transform(whole).names == transform(project).names
    ids = set(map(named, log.punctual))
    for table in ("transitions",) if log.rules.kind == "continuing" else ("transitions", "episodes"):
        days, full = (comparable(each, table, ids) for each in (project, whole))
        assert days.keys() == full.keys() != set()
        for key, (row, day) in days.items():
            assert row == with_masks_of_its_day(full[key][0], np.isin(actions, log.actions_of(day))), (key, ds(day))

    before = [rows_of(project, table) for table in project.manifest.schemas]
    for day in log.random.sample(range(1, DAYS + 1), 2):
        project.build(day)
        assert not project.stale
    assert [rows_of(project, table) for table in project.manifest.schemas] == before
    assert traces(project.dataset, *gone) == []
