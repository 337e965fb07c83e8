"""Writes docs/spec.md and the JSON Schema from the model. Usage: python -m tests.spec_page"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from rlprep.schemas.spec import Section, Spec
from tests import spec_schema

PAGE = Path(__file__).parents[1] / "docs" / "spec.md"
OPENING = """\
# Spec and commands

A spec says where the logs are, which column is which, and what to compute. Save this one as `spec.yaml`, put in your
own names, and run `rlprep build spec.yaml`:

```yaml
input: {path: logs}
columns: {mdp_id: trip, sequence_number: step, state_features: [battery, position], action: move}
returns: {gamma: 0.95}
output: {path: dataset}
```

## Commands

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

In Python, call `rlprep.build(spec, data=None, engine="local", *, date=None, workers=None)`, where `spec` is a file, a
dict or an `rlprep.Spec`. The result has `path`, `version`, `day`, `ledger`, `reward_ledger`, `quarantine`, `warnings`
and `notices`.

| Exit status | In Python | Meaning |
|---|---|---|
| 0 | | The command succeeded. A build publishes only with this status. |
| 1 | `rlprep.GateError` | A gate failed, or `evaluate` found that the logs cannot judge the policy. |
| 2 | `rlprep.InputError` | The command line, the spec or the input is wrong. |
| 3 | `rlprep.RunError` | The engine or the storage failed. |

All three errors derive from `rlprep.RlprepError`. Progress and summaries go to stderr.

## Writing a spec

- A spec is YAML, TOML or JSON. Every key is optional, and an unknown key is an error.
- Relative paths start at the spec's folder. Durations are written like `90s`, `6h` or `7d`.
- Under `columns`, the roles from `action_probability` to `reward_timeline` are used only if the log has them.
- For several [reward logs](rewards.md), make `rewards` a list of sections.

The tables below and a [JSON Schema](../schemas/spec.schema.json) are generated from `schemas/spec.py`. The first line
that `init` prints points to that schema, so an editor with the YAML language server completes keys and marks mistakes.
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
        "\n".join([f"## {name}", "", "| Key | Default | Meaning |", "|---|---|---|", *own])
        for name, own in sections.items()
    ]
    return OPENING + "\n" + "\n\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    spec_schema.FILE.write_text(spec_schema.schema())
