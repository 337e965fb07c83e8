"""These operators are the DAGs' tasks. None uses a template or a shell, so a path reaches a command as written."""

import sys
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from rlprep.errors import GateError, InputError

if TYPE_CHECKING:
    from rlprep.airflow_dags.dataset import Dataset

# Another try would meet the same data.
FINAL = {GateError.exit_code: "A quality gate failed", InputError.exit_code: "The spec or the input is wrong"}
_TURN_SECONDS = 15


def day_of(context: Context) -> date:
    if not context.get("logical_date"):
        raise AirflowFailException("This run has no day. Trigger it with a logical date.")
    return context["logical_date"].astimezone(UTC).date()


def open_dataset(spec: str) -> "Dataset":
    from rlprep.airflow_dags.dataset import Dataset

    return Dataset(spec)


def build_day(task: Any, context: Context, run: Callable[[list[str]], object]) -> dict[str, Any]:
    """Call `run` with the command-line arguments that build this run's day, and return the day's counts for XCom."""
    day, dataset = day_of(context), open_dataset(task.spec)
    dataset.check_turn(day, task.first_day)
    run([task.spec, "--date", str(day), *task.arguments])
    counts = dataset.counts(day)
    task.log.info("Ledger of %s: %s", day, counts["ledger"])
    return counts


class WaitForLogs(BaseSensorOperator):
    poke_interval: float

    def __init__(self, *, spec: str, delay: timedelta, ready: str | None, **kwargs: Any) -> None:
        kwargs = {"mode": "reschedule", "poke_interval": 300, "timeout": delay + timedelta(days=1)} | kwargs
        super().__init__(**kwargs)
        self.spec, self.delay, self.ready = spec, delay, ready

    def poke(self, context: Context) -> bool:
        day = day_of(context)
        due = datetime.combine(day, time(), UTC) + timedelta(days=1) + self.delay
        if datetime.now(UTC) < due:
            self.log.info("Waiting until %s, when the logs of %s are taken to be complete", due, day)
            return False
        # A backfill starts many days at once, whatever the DAG's max_active_runs says.
        if earlier := "ti" in context and context["ti"].get_previous_dagrun(state="running"):
            self.log.info("Waiting for the run of %s, since days go in order", earlier.logical_date)
            self.poke_interval = min(self.poke_interval, _TURN_SECONDS)
            return False
        if awaited := open_dataset(self.spec).awaited(day, self.ready):
            self.log.info("Waiting, because %s", awaited)
        return not awaited


class _Command(BaseOperator):
    def __init__(self, *, spec: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self._hook: SubprocessHook | None = None

    def run_module(self, words: list[str]) -> None:
        self._hook = SubprocessHook()
        status = self._hook.run_command([sys.executable, "-m", *words]).exit_code
        if status in FINAL:
            raise AirflowFailException(f"{FINAL[status]}. The lines above say why.")
        if status:
            raise AirflowException(f"The run broke, with exit status {status}.")

    def on_kill(self) -> None:
        if self._hook:
            self._hook.send_sigterm()


class Build(_Command):
    def __init__(self, *, module: list[str], first_day: date, arguments: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.module, self.first_day, self.arguments = module, first_day, arguments

    def execute(self, context: Context) -> dict[str, Any]:
        return build_day(self, context, lambda words: self.run_module([*self.module, *words]))


class Check(_Command):
    def execute(self, context: Context) -> None:
        self.run_module(["rlprep", "check", str(open_dataset(self.spec).folder), "--date", str(day_of(context))])


class Forget(_Command):
    """Runs `rlprep forget`. `ids` is a file, in whose path {ds} stands for the run's day."""

    def __init__(self, *, ids: str, column: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ids, self.column = ids, column

    def execute(self, context: Context) -> None:
        dataset, is_daily = open_dataset(self.spec), "{ds}" in self.ids
        ids = self.ids.replace("{ds}", str(day_of(context))) if is_daily else self.ids
        if is_daily and not dataset.finds(ids):
            self.log.info("Nothing is to be forgotten, since there is no %s", ids)
            return
        column = [f"--column={self.column}"] if self.column else []
        self.run_module(["rlprep", "forget", str(dataset.folder), f"--ids={ids}", *column])


class Announce(BaseOperator):
    def __init__(self, *, spec: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec

    def execute(self, context: Context) -> None:
        dataset = open_dataset(self.spec)
        if staleness := dataset.staleness():
            raise AirflowSkipException(f"Training must wait: {staleness}, or clear those days' runs.")
        counts = dataset.counts(day_of(context))
        context["outlet_events"][self.outlets[0]].extra = {key: counts[key] for key in ("path", "version", "day")}


class Train(BaseOperator):
    def __init__(self, *, train: Callable[[str, int], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.train = train

    def execute(self, context: Context) -> Any:
        """Train on the version that was announced last, since a newer one may not have been checked yet."""
        events = context["inlet_events"][self.inlets[0]]
        if not len(events):
            raise AirflowFailException("No day has been built and checked yet.")
        return self.train(events[-1].extra["path"], events[-1].extra["version"])
