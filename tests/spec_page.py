"""Writes docs/spec.md and the JSON Schema from the model. Usage: python -m tests.spec_page"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from rlprep.schemas.spec import Section, Spec
from tests import spec_schema

PAGE = Path(__file__).parents[1] / "docs" / "spec.md"
OPENING = """\
# Spec and commands

```
rlprep init PATH...                    print a spec that fits these logs
rlprep build [SPEC] [--input PATH] [--output DIR] [--engine local|spark|beam] [--workers N]
             [--date DAY | --date FIRST..LAST] [--set dotted.key=yaml_value]...
rlprep inspect DIR [--json] [--episode ID]
rlprep why DIR ID [--json]             what became of an episode's rows
rlprep diff DIR[@VERSION] DIR[@VERSION] [--json]
rlprep check DIR [--date DAY]          verify a published dataset
rlprep report DIR [--output FILE]      one HTML page
rlprep evaluate DIR --policy uniform|logged|MODULE:FUNCTION [--q MODULE:FUNCTION] [--split NAME] [--json]
rlprep export DIR DEST --to imitation|rlds|minari|lerobot|d3rlpy|rllib
rlprep push DIR OWNER/NAME             upload the newest version to the Hugging Face Hub
rlprep forget DIR --ids FILE [--column NAME]
rlprep demo [DIR] [--days N] [--logs-only]
```

| Exit status | In Python | Means |
|---|---|---|
| 0 | | Done. Only this publishes. |
| 1 | `rlprep.GateError` | A quality gate failed. `evaluate` exits so when the logs cannot judge the policy. |
| 2 | `rlprep.InputError` | Bad usage, spec or input. |
| 3 | `rlprep.RunError` | The engine or the storage broke. |

The three errors share the base `rlprep.RlprepError`. Progress and summaries go to stderr.

`rlprep.build(spec, data=None, engine="local", *, date=None, workers=None)` takes a file, a dict or an `rlprep.Spec`.
Its result has `path`, `version`, `day`, `ledger`, `reward_ledger`, `quarantine`, `warnings` and `notices`.

A spec is YAML, TOML or JSON. Every key is optional, and an unknown one is an error. Relative paths start at the spec's
folder. Durations are like `90s`, `6h` or `7d`. The roles from `action_probability` on are used if the log has them.
The tables below are generated from `schemas/spec.py`. For several [reward logs](rewards.md), make `rewards` a list of
sections.

The package ships the same keys as a [JSON Schema](../schemas/spec.schema.json). The first line that `init` prints names
that file, so an editor with the YAML language server completes the keys and marks a wrong one.
"""


def rows(model, prefix):
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, Section):
            yield from rows(type(field.default), f"{key}.")
            continue
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        among = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        default = field.default if isinstance(field.default, str) else json.dumps(field.default).replace('"', "")
        yield key, f"| `{key}` | `{default}` | {field.description}{among} |"


def page():
    sections = {}
    for key, row in rows(Spec, ""):
        sections.setdefault(key.partition(".")[0] if "." in key else "Other keys", []).append(row)
    tables = [
        "\n".join([f"## {name}", "", "| Key | Default | |", "|---|---|---|", *own]) for name, own in sections.items()
    ]
    return OPENING + "\n" + "\n\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    spec_schema.FILE.write_text(spec_schema.schema())
