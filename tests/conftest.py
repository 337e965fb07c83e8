import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.compute as pc
import pytest

import rlprep

pytest_plugins = ["tests.log_fixtures"]
os.environ.update(HF_HUB_OFFLINE="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1")


@pytest.fixture(scope="session")
def corpus():
    """Files that other tools wrote, kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of other tools' files is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A copy of examples/shop, with its logs written."""
    source, leave_out = Path(__file__).parents[1] / "examples" / "shop", shutil.ignore_patterns("logs", "dataset")
    folder = shutil.copytree(source, tmp_path_factory.mktemp("examples") / "shop", ignore=leave_out)
    subprocess.run([sys.executable, folder / "write_logs.py"], check=True)
    return folder


@pytest.fixture(autouse=True)
def _rows_are_chosen_safely(monkeypatch):
    """Fails any test in which rlprep calls Arrow's own take or filter, in place of those in rlprep.arrays."""

    def guarded(kernel):
        def call(*arguments, **keywords):
            caller = sys._getframe(1).f_globals["__name__"]
            assert not caller.startswith(f"{rlprep.__name__}.") or caller == "rlprep.arrays", "use rlprep.arrays"
            return kernel(*arguments, **keywords)

        return call

    for name in ("take", "filter", "drop_null"):
        monkeypatch.setattr(pc, name, guarded(getattr(pc, name)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skip: {report.longrepr}"
    return report
