import os
from pathlib import Path

import pytest

os.environ.update(HF_HUB_OFFLINE="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1")


@pytest.fixture(scope="session")
def corpus():
    """Files that other tools wrote, kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of other tools' files is not beside this checkout")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skip: {report.longrepr}"
    return report
