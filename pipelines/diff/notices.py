"""Some differences have a cause that neither the rows nor the spec show. This names it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rlprep.errors import counted, listing
from rlprep.pipelines.diff.versions import Version
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit

_BY_EXTREMES = ("CONTINUOUS_ACTION", "MINMAX", "PERCENTILE")


def explanations(old: Version, new: Version, counts: Mapping[str, int]) -> Iterator[str]:
    before, after = _scalings(old.fit), _scalings(new.fit)
    refitted = [name for name in after if before.get(name, after[name]) != after[name]]
    if refitted and counts["changed"]:
        yield (
            f"the two transforms scale {counted(len(refitted), 'feature')} differently, which changes each row that "
            f"has one: {listing(refitted, 8)}. To compare the logs alone, build one with features.from set to the other"
        )
    if counts["added"] and counts["removed"] and any(each.manifest.inferred.get("ids") == [] for each in (old, new)):
        yield (
            "the log has no ids, so a row's id is a digest of its values, and with --date of its day too. "
            "A row that differs in those counts as removed and added, and not as changed"
        )


def _scalings(fit: Fit) -> dict[str, Feature]:
    return {
        "action." * (space == "action") + each.name: _scaling(each)
        for space, features in fit.by_space.items()
        for each in features
    }


def _scaling(feature: Feature) -> Feature:
    """Keep the parameters that the output depends on. Known values are left out, as their columns match by name."""
    own = replace(feature, categories=None, possible_values=None, statistics=None)
    return own if own.type in _BY_EXTREMES else replace(own, min_value=None, max_value=None)
