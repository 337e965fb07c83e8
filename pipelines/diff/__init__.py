"""This package compares two versions or two datasets, transition by transition, in bounded memory."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.diff.examples import describe_examples
from rlprep.pipelines.diff.fingerprints import fingerprint_buckets
from rlprep.pipelines.diff.notices import explanations
from rlprep.pipelines.diff.pairing import Tally
from rlprep.pipelines.diff.spec_keys import differing_keys
from rlprep.pipelines.diff.versions import Version, comparable, without_shared


@dataclass(frozen=True)
class Difference:
    """This says how the second dataset differs from the first. The counts are of transitions."""

    before: dict[str, Any]  # path, version, and the table that was read
    after: dict[str, Any]
    added: int
    removed: int
    changed: int
    unchanged: int
    columns: dict[str, int]  # changed rows by column
    moved: dict[str, int]  # rows of both that lie in another `split` or `day`, which is no change of the row
    spec: list[str]  # the keys that differ
    spec_values: dict[str, dict[str, Any]]  # for each of those, `before` and `after`
    names: dict[str, dict[str, Any]]  # for columns, features and actions: `added`, `removed` and `reordered`
    examples: dict[str, list[dict[str, Any]]]  # the first rows that were added, removed and changed
    notices: list[str]


def diff(before: str | os.PathLike[str], after: str | os.PathLike[str], *, examples: int = 3) -> Difference:
    """Compare two datasets, each given as DIR or DIR@VERSION, and return a few `examples` of each kind of difference.

    Transitions are matched by id and number. Features and actions are matched by name.
    """
    if examples < 0:
        raise InputError(f"examples is {examples}.\nGive 0 or more.")
    old, new, notices = comparable(Version.open(before), Version.open(after))
    columns = list(dict.fromkeys([*new.columns, *old.columns]))
    sides, shared_rows = without_shared(old, new)
    tally = Tally(sides, columns, examples)
    for bucket in fingerprint_buckets(sides, columns):
        tally.add(bucket)
    keys, (old_names, new_names) = differing_keys(old.manifest.spec, new.manifest.spec), map(_names, (old, new))
    return Difference(
        before=_title(old),
        after=_title(new),
        added=tally.counts["added"],
        removed=tally.counts["removed"],
        changed=tally.counts["changed"],
        unchanged=tally.counts["unchanged"] + shared_rows,
        columns=dict(Counter({name: tally.by_column[name] for name in columns if tally.by_column[name]}).most_common()),
        moved={name: tally.counts[name] for name in ("split", "day")},
        spec=list(keys),
        spec_values=keys,
        names={kind: _compared(old_names[kind], new_names[kind]) for kind in old_names},
        examples=describe_examples(sides, columns, tally.examples),
        notices=[*notices, *explanations(old, new, tally.counts)],
    )


def _title(version: Version) -> dict[str, Any]:
    return {"path": version.folder.location, "version": version.manifest.version, "table": version.table}


def _names(version: Version) -> dict[str, list[str]]:
    manifest = version.manifest
    return {"columns": version.columns, "features": manifest.features, "actions": manifest.actions}


def _compared(before: list[str], after: list[str]) -> dict[str, Any]:
    shared = set(before) & set(after)
    return {
        "added": [name for name in after if name not in shared],
        "removed": [name for name in before if name not in shared],
        "reordered": [name for name in before if name in shared] != [name for name in after if name in shared],
    }
