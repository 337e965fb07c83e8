"""Writes the datasets of days that later releases must go on with. Usage: python -m tests.released.make

Format 3 is only for encoded images, and make_images.py writes that.
Once a format is released, its folder must stay as it is.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import rlprep
from rlprep.pipelines.build import build_each
from rlprep.schemas.manifest import FORMAT_WITH_ERASURES
from rlprep.schemas.spec import Spec
from tests.incremental.project import Project, click, ds, last, step

SPEC = {
    "input": {"path": "steps"},
    "output": {"path": "dataset"},
    "columns": {"keep": ["note"]},
    "returns": {"gamma": 0.5, "horizon": 2},
    "rewards": {"path": "rewards", "window": "2h"},
    "features": {"normalize": True},
    "splits": {"fractions": {"train": 0.5, "valid": 0.5}},
    "checks": {"enabled": False, "max_quarantined": 1},
}
KINDS = {"episodes": {"idle_timeout": "6h"}, "continuing": {"idle_timeout": "6h", "continuing": True}}


def logs():
    """The steps and the rewards of two days, of which only the first is built."""

    def row(make, name, number, hour, **more):
        state = {"x": 1.5 * number + hour, "colour": "red" if number % 2 else "blue"}
        extras = {"action": "ab"[number % 2], "possible_actions": ["a", "b"], "action_probability": 0.5}
        return make(name, number, hour, 0, state_features=state, note=f"{name}{number}", **extras | more)

    done = [row(last, f"done{number}", 0, 1) for number in range(4)]
    spoiled = row(step, "spoiled", 1, 1, action_probability=2)
    opened = [row(step, "open", number, hour) for number, hour in enumerate((18, 19, 23))]
    erased = [row(step, "erased", number, hour) for number, hour in enumerate((23, 25))]
    yield [*done, spoiled, *opened, erased[0]], [click("done0", 2), click("open", 23.5, 4), click("delayed", 23.5, 16)]
    repeats = [done[0], spoiled, opened[0], opened[2]]
    too_late = [row(last, "done1", 0, 1, action="b"), row(step, "spoiled", 0, 0)]
    fresh = [row(last, "open", 3, 25), row(last, "delayed", 0, 23)]
    yield [*repeats, *too_late, *fresh, erased[1]], [click("done0", 2), click("done1", 2), click("open", 26, 8)]


def write(home, episodes):
    spec = SPEC | {"episodes": episodes}
    for day, (steps, rewards) in enumerate(logs(), 1):
        Project(home).log(day, steps, rewards)
    (home / "spec.json").write_text(json.dumps(spec, indent=1) + "\n")
    with chdir(home):  # `rlprep.build` would store absolute paths
        list(build_each(Spec.model_validate(spec), None, "local", ds(1), None, lambda *_: None))
        rlprep.forget("dataset", ["erased"])
    shutil.rmtree(home / "dataset/_staging", ignore_errors=True)


if __name__ == "__main__":
    release = Path(__file__).parent / f"format-{FORMAT_WITH_ERASURES}"
    shutil.rmtree(release, ignore_errors=True)
    for kind, options in KINDS.items():
        write(release / kind, options)
