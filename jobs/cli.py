"""This module assembles the `rlprep` command, and turns failures into messages and exit statuses."""

import signal
import sys
import textwrap
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import rlprep
from rlprep.errors import RlprepError, RunError
from rlprep.jobs.commands.build import build
from rlprep.jobs.commands.check import check
from rlprep.jobs.commands.demo import demo
from rlprep.jobs.commands.diff import diff
from rlprep.jobs.commands.evaluate import evaluate
from rlprep.jobs.commands.export import export
from rlprep.jobs.commands.forget import forget
from rlprep.jobs.commands.init import init
from rlprep.jobs.commands.inspect import inspect
from rlprep.jobs.commands.push import push
from rlprep.jobs.commands.report import report
from rlprep.jobs.commands.why import why
from rlprep.jobs.terminal import tell
from rlprep.pipelines.quality.expectations.light_import import skip_backends
from rlprep.text import escape_controls

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (build, init, inspect, why, diff, check, report, evaluate, export, forget, push, demo):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rlprep {rlprep.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn raw logs of decisions into training data for offline RL, imitation and bandits.

    Exit status: 0 done, 1 a quality gate failed or the logs cannot judge a policy, 2 bad usage, spec or input,
    3 the run broke.
    """


class _Stopped(BaseException):
    """A signal stopped the run. This passes `except Exception`, and Typer lets it by, unlike KeyboardInterrupt."""


def _stop(number: int, _: object) -> NoReturn:
    raise _Stopped(signal.Signals(number).name)


def run(action: Callable[[], object]) -> None:
    """Run an entry point, and turn its failures into a message and an exit status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    skip_backends()
    try:
        action()
    except RlprepError as error:
        _fail(error)
    except _Stopped as stop:
        _fail(RunError(f"stopped by {stop}.\nThe dataset holds its last whole version."))
    except (OSError, MemoryError) as error:
        _fail(RunError(f"{type(error).__name__}: {error}"))
    except Exception:
        tell(traceback.format_exc().rstrip())
        _fail(RunError("this is a fault in rlprep.\nPlease report it with the lines above."))


def _fail(error: RlprepError) -> NoReturn:
    tell("error: " + textwrap.indent(escape_controls(str(error)), " " * 7).lstrip())
    sys.exit(error.exit_code)


def main() -> None:
    run(app)
