"""A new action space is one file here and one line in `ACTION_SPACES`, and `actions.kind` then selects it."""

from pkgutil import resolve_name

from rlprep.errors import InputError, listing
from rlprep.pipelines.actions.base import ActionSpace

ACTION_SPACES = {
    "discrete": "rlprep.pipelines.actions.discrete:DiscreteActions",
    "features": "rlprep.pipelines.actions.features:FeatureActions",
    "open": "rlprep.pipelines.actions.open:OpenActions",
    "slate": "rlprep.pipelines.actions.slates:IdSlates",
    "open_slate": "rlprep.pipelines.actions.slates:OpenSlates",
    "feature_slate": "rlprep.pipelines.actions.feature_slates:FeatureSlates",
}


def action_space(kind: str) -> type[ActionSpace]:
    """Return the class that a spec or a manifest names."""
    if kind not in ACTION_SPACES:
        raise InputError(f'actions.kind is "{kind}".\nUse one of: {listing(["auto", *ACTION_SPACES])}.')
    space: type[ActionSpace] = resolve_name(ACTION_SPACES[kind])
    return space
