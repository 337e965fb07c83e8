"""This settles how the main log is decoded, by decoding the sample under the inferred layout."""

from dataclasses import dataclass, replace

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.layout import FeatureKinds, Layout, Tokens, passed
from rlprep.pipelines.decode.steps import StepDecoder
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.incremental.growth import Growth, plan_growth
from rlprep.pipelines.planning.infer import missing_column, named_columns
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.stages.episode_filter import EpisodeFilter
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.read.logs import StepLog
from rlprep.schemas.spec import Ids, Spec
from rlprep.transform.serving import read_fit
from rlprep.transform.stored import Fit
from rlprep.transform.values import fold, ranked_features


@dataclass(frozen=True)
class PlannedSteps:
    log: StepLog
    fixed: Fit  # what an earlier day or `features.from` has settled
    needs_time: bool  # a step without a timestamp cannot be placed
    rows: float  # in the whole input, roughly
    row_bytes: float  # once decoded
    growth: Growth

    @property
    def open_ids(self) -> tuple[str, ...]:
        """Name the id columns whose vocabularies this build has to learn."""
        return tuple(name for name in self.log.layout.id_lengths if name not in self.fixed.ids)


def with_fixed_ids(build: FullBuild) -> FullBuild:
    """Add the ids of the transform in `features.from` to the spec, which need not name them again."""
    features = build.spec.features
    if not features.from_:
        return build
    ids = {name: Ids(length=each.length) for name, each in (build.fit or read_fit(features.from_)).ids.items()}
    ids |= {name: own for name, own in features.ids.items() if name not in ids or "length" in own.model_fields_set}
    return replace(build, spec=build.spec.model_copy(update={"features": features.model_copy(update={"ids": ids})}))


def plan_steps(
    build: FullBuild,
    layout: Layout,
    sample: Sample,
    splits: list[str] | None,
    joins_by_time: bool,
    episode_filter: EpisodeFilter = EpisodeFilter(),  # noqa: B008
) -> PlannedSteps:
    """Plan the main log. `splits` are those that the source gives to its rows, if they are used."""
    spec = build.spec
    reads_time, needs_time = _use_of_time(build, layout, sample, joins_by_time)
    fixed = build.fit or (read_fit(spec.features.from_) if spec.features.from_ else Fit())
    growth = plan_growth(build)
    layout = replace(layout, kinds=growth.kinds(_kinds_in(fixed, layout), layout.kinds))
    actions = growth.actions(
        action_space(layout.action_kind)(spec.actions, layout, spec.actions.names or fixed.actions)
    )
    kept = _known(spec, growth.closed(fixed))
    decoder = StepDecoder(spec, layout, actions, {"state": [], "action": []}, kept, reads_time)
    rows, size = _decode(decoder, sample, layout.roles.get("timestamp") if needs_time else None)

    layout, tokens = replace(layout, kinds=decoder.kinds()), decoder.tokens
    if layout.has_state and layout.features["state_features"].shape == "map":
        tokens = tokens | {"state": _in_column_order(tokens["state"])}
    if not build.fit:
        own_features = {name for name, _ in tokens["action"]} - {name for name, _ in tokens["state"]}
        fixed = actions.adopt(fixed, own_features, spec.features.normalize)
    extra = {"piece": pa.int32(), "position": pa.int64()} | ({"split": pa.int16()} if splits else {})
    extra |= {name: column.type for name, column in episode_filter.decode(Columns([])).items()}
    schema = pa.schema([*decoder.decode(Columns([])).schema, *(extra | build.step_columns()).items()])
    actions, packing = replace(actions, layout=layout), _packing(spec, layout, actions, tokens, growth.closed(fixed))
    actions.check_size(tokens["action"])
    for space, own in tokens.items():
        packing.check_size(space, own)
    named = [*named_columns(spec), *episode_filter.reads()]
    log = StepLog(spec, layout, named, sample.preparation, schema, actions, packing, reads_time, splits, episode_filter)
    return PlannedSteps(log, fixed, needs_time, rows * sample.scale, size / rows if rows else 200, growth)


def _in_column_order(tokens: list[Token]) -> list[Token]:
    """Sort a map's features as their columns will most likely be, which spares a lookup for each value written."""
    places = {name: place for place, name in enumerate(ranked_features({name for name, _ in tokens}))}
    return sorted(tokens, key=lambda token: places[token[0]])


def _use_of_time(build: FullBuild, layout: Layout, sample: Sample, joins_by_time: bool) -> tuple[bool, bool]:
    """Return whether timestamps are read, and whether each step needs one."""
    spec, (day_reads, day_needs) = build.spec, build.use_of_time(layout)
    needs = {"--date": day_needs, "splits.time": spec.splits.time, "the reward log": joins_by_time}
    uses = needs | {"episodes.on_conflict: latest": spec.episodes.on_conflict == "latest"}
    for user, is_used in uses.items():
        if is_used and sample.parts and "timestamp" not in layout.roles and not layout.number_is_time:
            name = spec.columns.timestamp or "timestamp"
            raise missing_column(sample, name, "columns.timestamp", f", as {user} needs it")
    return bool(any(uses.values()) or day_reads or spec.rewards.path), any(needs.values())


def _decode(decoder: StepDecoder, sample: Sample, needed_time: str | None) -> tuple[int, int]:
    """Return the sample's rows and decoded bytes."""
    rows = size = 0
    for part in sample.parts:
        with part.located():
            table = decoder.decode(part.columns)
        if needed_time and table["time"].null_count == len(table) > 1:
            raise InputError(
                f'{part.input_split.path}: "{needed_time}" holds no time that can be read.\n'
                "Log ISO 8601 times such as 2026-03-01T12:00:00Z, or seconds since 1970."
            )
        rows, size = rows + len(table), size + table.nbytes
    return rows, size


def _kinds_in(fixed: Fit, layout: Layout) -> dict[str, FeatureKinds]:
    """Return which features are strings. A transform that is already fixed overrules the layout."""
    kinds = dict(layout.kinds)
    for space, features in fixed.by_space.items():
        if features:
            text = [each.name for each in features if each.categories is not None]
            numeric = [each.name for each in features if each.categories is None]
            lists = {*kinds[space].lists, *(each.name for each in features if each.is_list)}
            kinds[space] = FeatureKinds(text, numeric, kinds[space].groups, sorted(lists))
    return kinds


def _known(spec: Spec, fixed: Fit) -> dict[str, set[str] | None]:
    """Return, for states and for actions, the only features that are kept, or None if all are."""
    listed = {"state": set(spec.features.names) if spec.features.names else None, "action": None}
    return listed | {space: {each.name for each in features} for space, features in fixed.by_space.items()}


def _packing(spec: Spec, layout: Layout, actions: ActionSpace, tokens: Tokens, fixed: Fit) -> Packing:
    time = fold(layout.roles.get("timestamp", ""))
    logged_times = (
        each.name for each in layout.passed if fold(each.name) == time and not pa.types.is_nested(each.type)
    )
    return Packing(
        spaces={"state": "state", "next_state": "state"} | dict.fromkeys(actions.packed_columns, "action"),
        feature_spaces=("state", *actions.feature_roles()),
        tokens=tokens,
        known=_known(spec, fixed),
        fitted=tuple(fixed.by_space),
        logged_time=next(map(passed, logged_times), None),
    )
