"""docs/nightly.md as it is written, with Airflow's own scheduler."""

import contextlib
import re
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import rlprep
from tests.airflow_dags.conftest import environment_at
from tests.airflow_dags.records import announced, query, returned, states

pytestmark = pytest.mark.engine

GUIDE = Path(__file__).parents[2] / "docs/nightly.md"


def has_ended(home):
    failed = query(home, "select 1 from task_instance where state in ('failed', 'up_for_retry')")
    return failed or any(result["version"] == 5 for result in returned(home, "train"))


def test_the_guide(home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = "".join(re.findall(r"(?s)```bash\n(.*?)```", GUIDE.read_text())).replace("8080", str(port))
    with (tmp_path / "guide.log").open("w") as log:
        command = ["bash", "-ec", f"{script}wait -n"]
        shell = psutil.Popen(command, cwd=tmp_path, env=environment_at(home), stdout=log, stderr=subprocess.STDOUT)
    try:
        for _ in range(900):
            assert shell.poll() is None, [file.read_text()[-2000:] for file in tmp_path.glob("*.log")]
            if has_ended(home):
                break
            time.sleep(1)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*shell.children(recursive=True), shell]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        shell.wait()

    days = ["2026-03-03", "2026-03-04", "2026-03-05"]
    passed = dict.fromkeys(["wait_for_logs", "build", "check", "announce"], ("success", 1))
    assert states(home, "courier_daily") == dict.fromkeys(days, passed)
    assert [event["day"] for event in announced(home)] == days
    assert returned(home, "train")[-1]["transitions"] == len(rlprep.load(tmp_path / "courier/dataset"))
    for counts in returned(home, "build"):
        splits = [rlprep.load(counts["path"], split, days=counts["day"]) for split in ("train", "valid")]
        assert sum(len(split.to_arrow()) for split in splits) == counts["ledger"]["published"] > 0
