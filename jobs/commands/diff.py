"""`rlprep diff` compares two versions or two datasets."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlprep.errors import listing
from rlprep.jobs.terminal import show, tell

if TYPE_CHECKING:
    from rlprep.pipelines.diff import Difference

_MOST_VALUES = 6  # of one example


def diff(
    before: Annotated[str, typer.Argument(metavar="DIR[@VERSION]", help="The dataset or version before.")],
    after: Annotated[str, typer.Argument(metavar="DIR[@VERSION]", help="The one after.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    examples: Annotated[int, typer.Option(metavar="N", help="Example rows of each kind.")] = 3,
) -> None:
    """Count the transitions that were added, removed and changed, and show the spec keys that differ."""
    from rlprep.tuning import defer_pandas, tune_process

    tune_process()
    defer_pandas()
    import json
    from dataclasses import asdict

    import rlprep

    found = rlprep.diff(before, after, examples=examples)
    for notice in found.notices:
        tell(f"notice: {notice}")
    show(json.dumps(asdict(found), indent=1) if as_json else _text(found))


def _text(found: "Difference") -> str:
    from rlprep.jobs.summary import printable, short

    counts = {name: getattr(found, name) for name in ("added", "removed", "changed", "unchanged")}
    rows = [
        ("transitions", listing(f"{count:,} {name}" for name, count in counts.items())),
        ("changed in", listing((f"{name} {count:,}" for name, count in found.columns.items()), 40)),
        ("moved", listing(f"{count:,} to another {name}" for name, count in found.moved.items() if count)),
        *((kind, _names(own)) for kind, own in found.names.items()),
        *(("spec", f"{key}: {_change(values)}") for key, values in found.spec_values.items()),
    ]
    for kind, examples in found.examples.items():
        for row in examples:
            where = listing(filter(None, (row["split"], row["day"])))
            rows.append((kind, f"{row['mdp_id']}, number {row['sequence_number']} ({where})"))
            values = [f"  {path}: {_change(both)}" for path, both in row.get("values", {}).items()]
            more = [f"  and {len(values) - _MOST_VALUES} more, which --json shows"] * (len(values) > _MOST_VALUES)
            rows += [("", line) for line in (*values[:_MOST_VALUES], *more)]
    title = " -> ".join(f"{short(side['path'])}@{side['version']}" for side in (found.before, found.after))
    return "\n".join([title, *(f"  {name:13}{printable(text)}" for name, text in rows if text)])


def _names(names: dict[str, Any]) -> str:
    parts = [f"{kind} {listing(names[kind], 8)}" for kind in ("added", "removed") if names[kind]]
    return "; ".join([*parts, *["in another order"] * names["reordered"]])


def _change(values: dict[str, Any]) -> str:
    import json

    both = [values["before"], values["after"]]
    texts = [json.dumps(each, ensure_ascii=False) for each in both]
    rounded = [f"{each:.7g}" if isinstance(each, float) else text for each, text in zip(both, texts, strict=True)]
    return " -> ".join(rounded if rounded[0] != rounded[1] else texts)
