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
DAYS = ["2026-03-03", "2026-03-04", "2026-03-05"]
BACKFILL = ["airflow", "backfill", "create", "--dag-id=courier_daily", "--reprocess-behavior=completed"]
BACKFILL += [f"--from-date={DAYS[0]}", f"--to-date={DAYS[-1]}T23:59"]


def has_ended(home):
    failed = query(home, "select 1 from task_instance where state in ('failed', 'up_for_retry')")
    return failed or any(result["version"] == 5 for result in returned(home, "train"))


def wait_for(condition, shell, tmp_path):
    for _ in range(900):
        assert shell.poll() is None, [file.read_text()[-2000:] for file in tmp_path.glob("*.log")]
        if condition():
            return
        time.sleep(1)


def backfilled(home):
    runs = query(home, "select state from dag_run where run_type = 'backfill' and state in ('success', 'failed')")
    return len(runs) == 3


def test_the_guide_and_a_backfill(home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = "".join(re.findall(r"(?s)```bash\n(.*?)```", GUIDE.read_text())).replace("8080", str(port))
    with (tmp_path / "guide.log").open("w") as log:
        command = ["bash", "-ec", f"{script}wait -n"]
        shell = psutil.Popen(command, cwd=tmp_path, env=environment_at(home), stdout=log, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: has_ended(home), shell, tmp_path)
        assert_built(home, tmp_path)
        settings = {"AIRFLOW_HOME": str(home), "RLPREP_SPEC": str(tmp_path / "courier/spec.yaml")}
        subprocess.run(BACKFILL, env=environment_at(home) | settings, check=True, capture_output=True)
        wait_for(lambda: backfilled(home), shell, tmp_path)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*shell.children(recursive=True), shell]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        shell.wait()

    # The backfill started its three days together, and yet each was built once, after the day before had ended.
    assert [(counts["day"], counts["version"]) for counts in returned(home, "build")] == [
        *zip(DAYS, (6, 7, 8), strict=True)
    ]
    runs = query(home, "select start_date, end_date from dag_run where run_type = 'backfill' order by logical_date")
    builds = query(home, "select start_date from task_instance where task_id = 'build' order by start_date")
    assert runs[2][0] < runs[0][1] < builds[1][0] < runs[1][1] < builds[2][0]


def assert_built(home, tmp_path):
    passed = dict.fromkeys(["wait_for_logs", "build", "check", "announce"], ("success", 1))
    assert states(home, "courier_daily") == dict.fromkeys(DAYS, passed)
    assert [event["day"] for event in announced(home)] == DAYS
    assert returned(home, "train")[-1]["transitions"] == len(rlprep.load(tmp_path / "courier/dataset"))
    for counts in returned(home, "build"):
        splits = [rlprep.load(counts["path"], split, days=counts["day"]) for split in ("train", "valid")]
        assert sum(len(split.to_arrow()) for split in splits) == counts["ledger"]["published"] > 0
