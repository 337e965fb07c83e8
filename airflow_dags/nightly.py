"""This module makes the DAGs. It reads no file and imports no engine, since Airflow parses DAG files all the time."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal, NamedTuple

from airflow.sdk import DAG, Asset, CronDataIntervalTimetable

from rlprep.airflow_dags.operators import Announce, Build, Check, Forget, Train, WaitForLogs
from rlprep.errors import InputError

_MODULES = {"local": ["rlprep", "build"], "beam": ["rlprep.jobs.beam_main"]}


class Nightly(NamedTuple):
    daily: DAG
    training: DAG | None
    asset: Asset


def nightly(
    spec: str | os.PathLike[str],
    *,
    start: str | date,
    end: str | date | None = None,
    name: str = "rlprep",
    engine: Literal["local", "spark", "beam"] = "local",
    train: Callable[[str, int], Any] | None = None,
    delay: timedelta = timedelta(hours=1),
    ready: str | None = None,
    forget: str | os.PathLike[str] | None = None,
    forget_column: str | None = None,
    arguments: Sequence[str] = (),
    spark: Mapping[str, Any] | None = None,
    default_args: Mapping[str, Any] | None = None,
) -> Nightly:
    """Make the DAG NAME_daily, which builds each day from `start` on, and with `train` the DAG NAME_training.

    `train` is called with the dataset's path and version. docs/nightly.md describes the other settings.
    """
    if engine not in ("local", "spark", "beam"):
        raise InputError(f"there is no engine {engine!r}.\nChoose among: local, spark, beam.")
    if not os.path.isabs(spec):  # noqa: PTH117
        raise InputError(f"tasks would not find the spec {spec}.\nGive its absolute path.")
    if forget and not (os.path.isabs(forget) or "://" in os.fspath(forget)):  # noqa: PTH117
        raise InputError(f"tasks would not find the file {forget}.\nGive its absolute path, or a URI.")
    if forget_column and not forget:
        raise InputError("forget_column has no values to go with.\nGive their file as forget.")
    if any(word.partition("=")[0] in ("--input", "--output", "--date", "--set") for word in arguments):
        raise InputError("only the build would see --input, --output, --date or --set.\nPut those keys in the spec.")
    spec, first, asset = os.fspath(spec), _midnight(start), Asset(f"{name}_dataset")
    shared = {
        "default_args": {"retries": 2, "retry_delay": timedelta(minutes=5), **(default_args or {})},
        "max_active_runs": 1,
        "tags": ["rlprep"],
    }
    # Not "@daily", under which a run is named for the day that is starting. Not depends_on_past either: the day that
    # waits would take the one active run, and the failed day could never be run again.
    days = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")
    last = _midnight(end) if end else None
    with DAG(f"{name}_daily", schedule=days, start_date=first, end_date=last, catchup=True, **shared) as daily:
        what: dict[str, Any] = {"task_id": "build", "spec": spec, "first_day": first.date(), "arguments": arguments}
        what["max_active_tis_per_dag"] = 1  # a backfill does not wait for a later day that is running
        if engine == "spark":
            from rlprep.airflow_dags.spark import SparkBuild

            build = SparkBuild(**what, **{"name": name, **(spark or {})})
        else:
            build = Build(module=_MODULES[engine], **what)
        check = Check(task_id="check", spec=spec)
        WaitForLogs(task_id="wait_for_logs", spec=spec, delay=delay, ready=ready) >> build >> check
        check >> Announce(task_id="announce", spec=spec, outlets=[asset])
        if forget:
            # The next day waits for this run, so its build keeps clear. A failed day does not hold an erasure up.
            ids = os.fspath(forget)
            (
                build
                >> Forget(task_id="forget", spec=spec, ids=ids, column=forget_column, trigger_rule="all_done")
                >> check
            )
    training = None
    if train:
        with DAG(f"{name}_training", schedule=[asset], **shared) as training:
            Train(task_id="train", train=train, inlets=[asset])
    return Nightly(daily, training, asset)


def _midnight(day: str | date) -> datetime:
    return datetime.combine(date.fromisoformat(day) if isinstance(day, str) else day, time(), UTC)
