"""Chooses the steps that prepare a log's rows, before their columns get roles.

Expressions, lookups and transforms are imported only for a spec that has them.
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rlprep.errors import InputError
from rlprep.functions import UserFunction
from rlprep.pipelines.planning.sample import Preview
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.passes import Pass
from rlprep.pipelines.stages.read.prepare import Preparation, RowStep, Where
from rlprep.schemas.spec import Rewards, Spec

if TYPE_CHECKING:
    from rlprep.pipelines.planning.lookups import LookupPlanner
    from rlprep.pipelines.stages.read.derive import Derive


def plan_preparation(spec: Spec, source: Source) -> Preparation:
    """Return the main log's preparation: unnest, transform, lookups, derive, the filters and `actions.lookup`."""
    options, preparation = spec.input, Preparation(order_columns=_order_columns(spec))
    if options.unnest:
        from rlprep.pipelines.stages.read.unnest import Unnesting

        preparation = replace(preparation, unnest=Unnesting.of(spec))
    derive = _parsed_derive(spec)
    lookups = _lookup_planner(spec, source, derive)
    if not (options.transform or derive or lookups):
        return replace(preparation, steps=(Where(options.where),) if options.where else ())

    names = [*options.where, *(derive.reads() if derive else ()), *(lookups.reads() if lookups else ())]
    preview = Preview(source.input_splits, ["*"] if options.transform else names, preparation)
    if options.transform:
        preview.add(_transform(spec, preview))
    has_actions_left = bool(spec.actions.lookup)
    if lookups:
        for name in lookups.struct_names():
            if has_actions_left and lookups.hides_action(name):
                preview.add(lookups.action(preview, is_derived=False))
                has_actions_left = False
            preview.add(lookups.struct(name, preview))
    if derive:
        from rlprep.pipelines.planning.expressions import settled_derive

        preview.add(settled_derive(derive, preview, options, spec.columns.types))
    elif options.where:
        preview.add(Where(options.where))
    if lookups and has_actions_left:
        preview.add(lookups.action(preview, is_derived=True))
    return preview.preparation


def plan_reward_preparation(spec: Spec, section: Rewards, source: Source) -> Preparation:
    """Return the preparation of one reward log."""
    preparation = Preparation(order_columns=_order_columns(spec))
    if not section.derive and section.filter is None:
        return preparation
    from rlprep.pipelines.planning.expressions import parse_derive, settled_derive

    derive = parse_derive(spec.rewards.title(spec.rewards.sections.index(section)), section.derive, {}, section.filter)
    preview = Preview(source.input_splits, derive.reads(), preparation)
    return replace(preparation, steps=(settled_derive(derive, preview, spec.input, {}),))


def plan_episode_filter(spec: Spec, source: Source, preparation: Preparation) -> EpisodeFilter:
    if spec.episodes.filter is None:
        return EpisodeFilter()
    from rlprep.pipelines.planning.expressions import parse_episode_filter, settled_episode_filter

    test = parse_episode_filter(spec.episodes.filter)
    preview = Preview(source.input_splits, test.reads(), preparation)
    return settled_episode_filter(test, preview, spec.input, spec.columns.types)


def preparation_passes(spec: Spec, preparation: Preparation, workers: int) -> list[Pass]:
    """Return the passes that the main log's preparation needs before it can run in the tasks."""
    if not spec.lookups:
        return []
    from rlprep.pipelines.planning.lookups import lookup_passes

    return lookup_passes(preparation, workers)


def as_prepared(spec: Spec) -> Spec:
    """Return the spec with its roles on the columns that the preparation has made for them."""
    if not spec.actions.lookup:
        return spec
    from rlprep.pipelines.planning.lookups import with_action_features

    return with_action_features(spec)


def _parsed_derive(spec: Spec) -> "Derive | None":
    if not spec.input.derive and spec.input.filter is None:
        return None
    from rlprep.pipelines.planning.expressions import parse_derive

    return parse_derive("input", spec.input.derive, spec.input.where, spec.input.filter)


def _lookup_planner(spec: Spec, source: Source, derive: "Derive | None") -> "LookupPlanner | None":
    if not spec.lookups and spec.actions.lookup is None:
        return None
    from rlprep.pipelines.planning.lookups import LookupPlanner

    read_by_sql = derive.reads() if derive else []
    if spec.episodes.filter is not None:
        from rlprep.pipelines.planning.expressions import parse_episode_filter

        read_by_sql += parse_episode_filter(spec.episodes.filter).reads()
    return LookupPlanner(spec, source, derive, read_by_sql)


def _transform(spec: Spec, preview: Preview) -> RowStep:
    from rlprep.pipelines.decode.typed_table import TableType
    from rlprep.pipelines.stages.read.transform import Transform

    # `load_spec` wraps the function of a spec that the user passes. A stored spec has only its name.
    if not isinstance(function := spec.input.transform, UserFunction):
        raise InputError(
            f"input.transform is {function}, and rlprep runs no code that a stored spec names.\nPass the spec itself."
        )
    function.load()
    return Transform(function, TableType.of(spec.input, [part.columns for part in preview.parts], spec.columns.types))


def _order_columns(spec: Spec) -> tuple[str, ...]:
    """Return those of `_file` and `_row` that a role or an expression names, or that a transform may read."""
    logs = (spec.input, *spec.rewards.sections, *spec.lookups.values())
    keys = [spec.columns, spec.episodes, spec.features.model_copy(update={"from_": None}), spec.splits.by, spec.expect]
    text = repr([*keys, *(each.model_copy(update={"path": None}) for each in logs)]).lower()
    return tuple(name for name in ("_file", "_row") if spec.input.transform or re.search(rf"(?<!\w){name}\b", text))
