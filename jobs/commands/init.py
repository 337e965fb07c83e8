"""`rlprep init` suggests a spec for a log."""

from pathlib import Path
from typing import Annotated

import typer

from rlprep import schemas
from rlprep.errors import InputError
from rlprep.jobs.terminal import show, tell


def init(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="A file, folder or glob of logs.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=YAML", help="Set a spec key that need not be guessed.")
    ] = None,
) -> None:
    """Print a commented spec that fits these logs."""
    from rlprep.pipelines.planning.specs import parse_override
    from rlprep.pipelines.suggest import suggest_spec

    suggestion = suggest_spec(paths, map(parse_override, overrides or ()))
    schema = Path(schemas.__file__).with_name("spec.schema.json").resolve().as_uri()
    show(f"# yaml-language-server: $schema={schema}\n{suggestion.text}", end="")
    for notice in suggestion.notices:
        tell(f"notice: {notice}")
    if suggestion.problem:
        problem = str(suggestion.problem).replace(", or run: rlprep init LOGS", ".")
        raise InputError(f"this spec does not build yet: {problem}\nEdit it, or run init again with --set KEY=VALUE.")
