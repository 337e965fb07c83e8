"""Chooses the steps that prepare a log's rows, before their columns get roles."""

import re

from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.read.prepare import Preparation, Where
from rlprep.schemas.spec import Rewards, Spec


def plan_preparation(spec: Spec, source: Source) -> Preparation:
    """Return the preparation of the main log."""
    steps = [Where(spec.input.where)] if spec.input.where else []
    unnest = None
    if spec.input.unnest:
        from rlprep.pipelines.stages.read.unnest import Unnesting

        unnest = Unnesting.of(spec)
    return Preparation(unnest, _order_columns(spec), tuple(steps))


def plan_reward_preparation(spec: Spec, section: Rewards, source: Source) -> Preparation:
    """Return the preparation of one reward log."""
    return Preparation(order_columns=_order_columns(spec))


def plan_episode_filter(spec: Spec, source: Source, preparation: Preparation) -> EpisodeFilter:
    return EpisodeFilter()


def _order_columns(spec: Spec) -> tuple[str, ...]:
    """Return those of `_file` and `_row` that a role or an expression names, or that a transform may read."""
    text = repr(spec).lower()
    return tuple(name for name in ("_file", "_row") if spec.input.transform or re.search(rf"(?<!\w){name}\b", text))
