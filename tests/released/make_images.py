"""Writes the dataset of encoded images that later releases must open. Usage: python -m tests.released.make_images"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import rlprep
from rlprep.pipelines.build import build_each
from rlprep.pipelines.exports import export
from rlprep.schemas.spec import Spec
from tests.support import step

FOLDER = Path(__file__).parent / "format-3" / "images"
SHAPES = {"video": (64, 64, 3), "png": (9, 9, 3), "pixels": (32, 32)}
QUICK = {"checks": {"enabled": False}}


def shade(number):
    return 40 + 30 * number


if __name__ == "__main__":
    rows = [
        step("e", at, **{name: np.full(shape, shade(at), np.uint8) for name, shape in SHAPES.items()})
        for at in range(5)
    ]
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as home, chdir(home):  # `rlprep.build` would store absolute paths
        spec = {"output": {"path": "pixels", "tables": ["episodes"]}, "columns": {"observations": list(SHAPES)}}
        rlprep.build(spec | QUICK, data=rows)
        export("pixels", "robot", "lerobot")
        spec = {"input": {"path": "robot"}, "output": {"path": "dataset", "images": "encoded"}}
        list(build_each(Spec.model_validate(spec | QUICK), None, "local", None, None, lambda *_: None))
        shutil.copytree("dataset/_versions", FOLDER / "_versions")
