"""This module tells when a spec asks for a file's arrays as they are, though their names are those of a format."""

from collections.abc import Collection

from rlprep.pipelines.sources.episodic.selection import role_names
from rlprep.schemas.spec import Spec
from rlprep.transform.values import fold


def wants_plain_arrays(spec: Spec, renamed: Collection[str]) -> bool:
    """`renamed` are the arrays that the format gives under other names, so that a spec for it would not name them."""
    if spec.input.format != "auto":
        return False
    named = {fold(name.partition(".")[0]) for name in role_names(spec, spec.columns.model_fields_set)}
    named -= set(map(fold, spec.input.derive))
    return spec.input.env_axis or spec.episodes.autoreset or not named.isdisjoint(map(fold, renamed))
