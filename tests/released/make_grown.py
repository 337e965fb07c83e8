"""Writes the dataset of format 2 that has gained an action and a value. Usage: python -m tests.released.make_grown

Once that format is released, the folder must stay as it is.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

from rlprep.pipelines.build import build_each
from rlprep.schemas.spec import Spec
from tests.growth.projects import EXTEND, ending, one, overnight
from tests.incremental.project import Project, ds

HOME = Path(__file__).parent / "format-2/grown"
SPEC = EXTEND | {
    "input": {"path": "steps"},
    "output": {"path": "dataset", "keep_versions": 2},
    "episodes": {"idle_timeout": "6h"},
    "checks": {"enabled": False},
}
LOGS = [  # the last day is not built
    [one("A", 1, {"device": "web", "x": 1}, "m")],
    [one("B", 2, {"device": "tv", "y": 2}, "b"), overnight("C", 2, {"device": "tv"}, action="b")],
    [ending("C", 3, {"device": "app"}, action="c")],
]

if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    for day, steps in enumerate(LOGS, 1):
        Project(HOME).log(day, steps)
    (HOME / "spec.json").write_text(json.dumps(SPEC, indent=1) + "\n")
    with chdir(HOME):  # `rlprep.build` would store absolute paths
        list(build_each(Spec.model_validate(SPEC), None, "local", f"{ds(1)}..{ds(2)}", None, lambda *_: None))
    for unused in ("dataset/_staging", "rewards"):
        shutil.rmtree(HOME / unused, ignore_errors=True)
