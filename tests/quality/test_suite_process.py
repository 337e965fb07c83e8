"""The child process that runs rlprep's suite on a partial import of Great Expectations."""

import math
import subprocess
import sys

import psutil
import pytest

from rlprep.errors import RunError
from rlprep.pipelines.quality.expectations.suite_process import IMPORT_EVERYTHING, SUITE_PROCESS, SuiteProcess
from rlprep.schemas.suite import Measure

WITHIN = [
    Measure("ledger", "equal", "sum", 2**40, 2**40, 2**40),
    Measure("discount_range", "on the bound", "max", 1.0, None, 1),
    Measure("propensity_range", "tiny", "min", 2.0**-149, 2.0**-149, None),
]
OUTSIDE = [
    Measure("ledger", "one too many", "sum", 2**40 + 1, 2**40, 2**40),
    Measure("schema", "one file", "sum", 1, 0, 0),
    Measure("discount_range", "just above", "max", 1 + 2.0**-23, None, 1),
    Measure("discount_range", "just above 0", "max", 2.0**-149, None, 0),
    Measure("discount_range", "infinite", "max", math.inf, None, 1),
    Measure("propensity_range", "zero", "min", 0.0, 2.0**-149, None),
]
BUILD = """
import os, sys, psutil, rlprep

def build(name, steps):
    same = {"mdp_id": "e", "state_features": [0.5], "action": "a", "reward": 1}
    rows = [same | {"sequence_number": number} for number in range(steps)]
    rlprep.build({"output": {"path": f"{sys.argv[1]}/{name}"}}, rows)

build("first", 2)
(child,) = [each for each in psutil.Process().children() if "suite_server" in " ".join(each.cmdline())]
if not os.fork():
    build("forked", 3)
    sys.exit()
assert os.wait()[1] == 0
build("second", 4)
assert child.status() != psutil.STATUS_ZOMBIE and "great_expectations" not in sys.modules
print(child.pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def own():
    yield (process := SuiteProcess())
    process.stop()


def with_module(folder, monkeypatch, name, code):
    (folder / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(folder)


def test_the_partial_import_is_enough_to_judge_each_bound():
    assert SUITE_PROCESS.failures([*WITHIN, *OUTSIDE]) == OUTSIDE
    assert IMPORT_EVERYTHING not in SUITE_PROCESS.start().args


@pytest.mark.engine
def test_a_library_that_needs_a_part_left_out_is_imported_whole(own, tmp_path, monkeypatch):
    hook = "lambda event, about: event == 'import' and about[0] == 'pandas' and __import__('requests').codes.ok"
    with_module(tmp_path, monkeypatch, "sitecustomize", f"import sys; print('hello'); sys.addaudithook({hook})")
    assert own.failures([*WITHIN, *OUTSIDE]) == OUTSIDE
    assert IMPORT_EVERYTHING in own.start().args


def test_a_broken_library_is_named_and_passes_nothing(own, tmp_path, monkeypatch):
    with_module(tmp_path, monkeypatch, "great_expectations", "raise ImportError('half installed')")
    with pytest.raises(RunError, match="could not run: ImportError: half installed"):
        own.failures(WITHIN)


@pytest.mark.engine
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_child_outlives_a_fork_but_not_its_parent(tmp_path, is_killed):
    with subprocess.Popen(
        [sys.executable, "-c", BUILD, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        child = psutil.Process(int(run.stdout.readline()))
        if is_killed:
            run.kill()
    assert not psutil.wait_procs([child], timeout=20)[1] or child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.engine
def test_skipping_the_backends_hides_them_from_the_library_alone():
    script = """
import gc, sys
from rlprep.pipelines.quality.expectations.light_import import import_great_expectations, skip_backends
skip_backends()
assert import_great_expectations().expectations.ExpectColumnValuesToMatchRegex(column="a", regex="b")
assert gc.isenabled() and not {"pyspark", "sqlalchemy", "boto3"} & sys.modules.keys()
import sqlalchemy
"""
    subprocess.run([sys.executable, "-c", script], check=True)
