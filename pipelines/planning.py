"""From a spec and a look at the input to the work that an engine runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode.columns import Columns, wanted_by
from rlprep.pipelines.decode.infer import Inference, missing_column, named_columns
from rlprep.pipelines.decode.layout import FeatureKinds, Layout
from rlprep.pipelines.decode.rewards import RewardColumns
from rlprep.pipelines.decode.sample import Sample
from rlprep.pipelines.engines.base import Work
from rlprep.pipelines.publish import Publication
from rlprep.pipelines.sources.base import PIECE_BYTES, Piece, Source
from rlprep.pipelines.stages.job import Job, Origin
from rlprep.pipelines.stages.plan import Plan, Target
from rlprep.pipelines.stages.read import Task, check_vocabulary
from rlprep.pipelines.stages.rows import CARRIED_STANDING
from rlprep.pipelines.stages.splits import split_names
from rlprep.schemas.manifest import Shard
from rlprep.schemas.spec import Spec
from rlprep.transform.serving import read_fit
from rlprep.transform.stored import Fit

_BUCKET_BYTES = 40 << 20
_SHARD_BYTES = 80 << 20  # while sparse, which is how a write task holds it
_DENSE_SHARD_BYTES = 2 << 30
_MOST_SHARD_ROWS = 250_000
# Blocks number as the square of the tasks. Past this much, tasks grow as its root, which keeps blocks per byte level.
_GROWS_PAST_BYTES = 16 << 30
_MOST_GROWTH = 16
_BOOKKEEPING_BYTES = 120  # for each row, in the arrays that `assemble` works with
_FILE_COST = 256 << 10  # opening a file takes about as long as reading this much of one


@dataclass(frozen=True)
class Inputs:
    spec: Spec  # with the source's defaults
    steps: Source
    rewards: Source | None = None

    @property
    def notices(self) -> list[str]:
        return list(dict.fromkeys([*self.steps.notices, *(self.rewards.notices if self.rewards else ())]))


@dataclass(frozen=True)
class History:
    """What a dated build takes over from the dataset's other days."""

    day: date | None = None
    layout: Layout | None = None
    fit: Fit | None = None
    stored: list[Shard] = field(default_factory=list)
    has_published: bool = False  # on an earlier day; `fit` may come from a later one


def plan_work(inputs: Inputs, history: History, publication: Publication, workers: int) -> tuple[Work, list[str]]:
    """Also gives the notices that planning raised."""
    spec, source = inputs.spec, inputs.steps
    sample, unused = _sample(spec, source)
    if sample.is_empty and not history.day:
        raise InputError(f"{spec.input.path or 'the data'} holds no rows.\nGive a file, a folder or a glob of logs.")
    inference = Inference(spec, sample, history.layout)
    layout = inference.layout()
    rewards, reward_bytes, joins_by_time = plan_reward_log(inputs, layout)
    reads_time, needs_time = _use_of_time(spec, layout, sample, history.day, joins_by_time)
    own_splits = bool(source.splits) and not spec.splits.model_fields_set
    plan = Plan(
        spec=spec,
        layout=layout,
        tokens={"state": [], "action": []},
        fixed=history.fit or (read_fit(spec.features.from_) if spec.features.from_ else Fit()),
        splits=list(dict.fromkeys(["train", *source.splits])) if own_splits else split_names(spec),
        source_splits=own_splits,
        rewards=rewards,
        reads_time=reads_time,
        needs_time=needs_time,
        step_schema=pa.schema([]),
        buckets=1,
        targets=[],
        folder=publication.folder,
        directory=publication.directory,
        day=history.day,
        is_fitted=history.fit is not None,
    )
    plan, rows, size = _with_sample_decoded(plan, sample)
    plan = replace(plan, may_hold=bool(history.day) and not history.has_published and _leaves_a_fit(plan))
    carried = sum(shard.rows for shard in history.stored if shard.table == "carry")
    row_bytes = size / rows if rows else 200
    total = (rows + carried) * (row_bytes + _BOOKKEEPING_BYTES) + reward_bytes
    size_to_run = int(max(total, sample.size))  # memory takes room but little time, so it starts no workers
    total += sum(shard.bytes + shard.rows * 40 for shard in history.stored if shard.table == "memory")
    growth = min(max(math.sqrt(total / _GROWS_PAST_BYTES), 1), _MOST_GROWTH)
    plan, buckets = replace(plan, growth=growth), _count(total / (_BUCKET_BYTES * growth), workers)
    plan = replace(plan, buckets=buckets, targets=_targets(plan, rows + carried, row_bytes, buckets))

    reward_pieces = inputs.rewards.pieces if inputs.rewards else []
    tasks = [] if source.frame is not None else _tasks("steps", source.pieces, 0, workers, growth)
    tasks += _tasks("rewards", reward_pieces, len(source.pieces), workers, growth)
    tasks += [Task("stored", stored=[shard]) for shard in history.stored]
    job = Job(plan, [Origin.of(piece) for piece in (*source.pieces, *reward_pieces)])
    notices = [*inference.notices, *([f"columns that are not used: {listing(unused, 12)}"] if unused else [])]
    if spec.episodes.time_limit and not source.defaults:
        notices.append("episodes.time_limit has no effect on a log with ids; see columns.truncated")
    return Work(job, tasks, size_to_run, publication.scratch, source.frame), notices


def _sample(spec: Spec, source: Source) -> tuple[Sample, list[str]]:
    """Also the log's columns that no role reads, since one may be an end flag or a propensity under another name."""
    is_wanted, offered = wanted_by(named_columns(spec)), set()

    def wanted(name: str) -> bool:
        offered.add(name)
        return is_wanted(name)

    sample = Sample(source.pieces, wanted, spec.input.where)
    offered.update(name for part in sample.parts for name in part.columns.names if name not in part.piece.constants)
    return sample, [] if source.defaults else sorted(name for name in offered if not is_wanted(name))


def _leaves_a_fit(plan: Plan) -> bool:
    """Whether the spec leaves any of the transform or the action ids to the data."""
    features, layout = plan.spec.features, plan.layout
    given = plan.fixed if features.from_ else Fit()
    is_listed = features.names and not features.normalize and not set(features.names) & set(layout.kinds["state"].text)
    actions = {"discrete": plan.spec.actions.names or given.actions, "features": given.action_features, "open": True}
    return not actions[layout.action_kind] or (layout.has_state and not (given.state_features or is_listed))


def plan_reward_log(inputs: Inputs, layout: Layout) -> tuple[RewardColumns | None, float, bool]:
    """Its columns, its decoded bytes, and whether it is joined by time."""
    if inputs.rewards is None:
        return None, 0, False
    if not layout.ids:
        raise InputError("rewards.path needs an id to join by, and the log has none.\nSet columns.mdp_id.")
    columns = RewardColumns.of(inputs.spec)
    sample = Sample(inputs.rewards.pieces, wanted_by(columns.names()), {})
    rows = sum(len(part.positions) for part in sample.parts) * sample.scale
    return columns, rows * (60 + _BOOKKEEPING_BYTES), columns.needs_time(inputs.spec, layout, sample)


def _use_of_time(
    spec: Spec, layout: Layout, sample: Sample, day: date | None, joins_by_time: bool
) -> tuple[bool, bool]:
    """Whether timestamps are read, and whether each step needs one."""
    needs = {"--date": day and layout.number, "splits.time": spec.splits.time, "the reward log": joins_by_time}
    uses = needs | {"episodes.on_conflict: latest": spec.episodes.on_conflict == "latest"}
    name = layout.roles.get("timestamp")
    for user, is_used in uses.items():
        if is_used and sample.parts and not name and not layout.number_is_time:
            raise missing_column(
                sample, spec.columns.timestamp or "timestamp", "columns.timestamp", f", as {user} needs it"
            )
    if day and layout.number and not spec.episodes.idle_timeout:
        raise InputError("--date needs to know when a silent episode is over.\nSet episodes.idle_timeout, such as 6h.")
    return bool(any(uses.values()) or (layout.ids and (day or spec.rewards.path))), any(needs.values())


def _with_sample_decoded(plan: Plan, sample: Sample) -> tuple[Plan, float, float]:
    """The plan with what the sample's values show, and the input's rows and decoded bytes, roughly."""
    plan = replace(plan, layout=replace(plan.layout, kinds=_with_fixed_kinds(plan)))
    decoder, rows, size = plan.decoder(), 0, 0
    for part in sample.parts:
        with part.located():
            table = decoder.decode(part.columns)
        if plan.needs_time and "time" in table.column_names and table["time"].null_count == len(table) > 1:
            raise InputError(
                f'{part.piece.path}: "{plan.layout.roles.get("timestamp")}" holds no time that can be read.\n'
                "Log ISO 8601 times such as 2026-03-01T12:00:00Z, or seconds since 1970."
            )
        rows, size = rows + len(table), size + table.nbytes
    kinds = {}
    for space, met in decoder.spaces.items():
        known = plan.layout.kinds[space]
        text = {*known.text, *met.met_text} - set(known.numeric)
        kinds[space] = FeatureKinds(sorted(text), sorted({*known.numeric, *met.met_numeric} - text), known.groups)
    tokens = {space: met.vocabulary.tokens for space, met in decoder.spaces.items()}

    extra = {"piece": pa.int32(), "position": pa.int64()} | ({"split": pa.int16()} if plan.source_splits else {})
    if plan.day:
        extra |= {"file": pa.string(), "unit": pa.string()}
        extra |= dict.fromkeys(CARRIED_STANDING, pa.int64()) if plan.spec.episodes.continuing else {}
    schema = pa.schema([*plan.decoder().decode(Columns([])).schema, *extra.items()])
    plan = replace(plan, layout=replace(plan.layout, kinds=kinds), tokens=tokens, step_schema=schema)
    plan = replace(plan, fixed=_with_action_features_apart(plan))
    for space, own in tokens.items():
        check_vocabulary(plan, space, own)
    return plan, rows * sample.scale, size * sample.scale


def _with_fixed_kinds(plan: Plan) -> dict[str, FeatureKinds]:
    """A transform that is given decides which features are strings."""
    kinds = dict(plan.layout.kinds)
    for space, features in (("state", plan.fixed.state_features), ("action", plan.fixed.action_features)):
        if features:
            text = [each.name for each in features if each.categories is not None]
            kinds[space] = FeatureKinds(
                text, [each.name for each in features if each.categories is None], kinds[space].groups
            )
    return kinds


def _with_action_features_apart(plan: Plan) -> Fit:
    """ReAgent's parameters may describe the features of states and actions in one file."""
    fixed = plan.fixed
    if plan.layout.action_kind != "features" or fixed.action_features is not None or plan.is_fitted:
        return fixed
    of_actions = {name for name, _ in plan.tokens["action"]} - {name for name, _ in plan.tokens["state"]}
    moved = [each for each in fixed.state_features or () if each.name in of_actions]
    if not moved:
        return fixed
    if plan.spec.features.normalize == "states":
        moved = [replace(each, type=None, possible_values=None) for each in moved]
    return Fit([each for each in fixed.state_features or () if each.name not in of_actions], moved)


def _count(needed: float, workers: int) -> int:
    """A whole number of rounds, so that no worker idles while one finishes."""
    return 1 if needed < 0.25 else math.ceil(needed / workers) * workers


def _targets(plan: Plan, rows: float, row_bytes: float, buckets: int) -> list[Target]:
    spec = plan.spec
    dense_bytes = 10 * len(plan.tokens["state"]) + 2 * len(plan.tokens["action"]) + 1
    fitting = min(plan.growth * min(_SHARD_BYTES / (2 * row_bytes), _MOST_SHARD_ROWS), _DENSE_SHARD_BYTES / dense_bytes)
    shards = rows / (spec.output.shard_rows or max(fitting, 1))
    shares = spec.splits.fractions if not (spec.splits.time or plan.source_splits) else {}
    counts: dict[tuple[str, str], int] = {
        (table, split): max(math.ceil(shards * shares.get(split, 1)), 1)
        for table in dict.fromkeys(spec.output.tables)
        for split in plan.splits
    }
    for log in ("steps", "rewards"):
        counts["quarantine", log], counts["carry", log] = math.ceil(buckets / 16), math.ceil(buckets / 2)
    counts["memory", "steps"] = counts["carry", "filtered"] = math.ceil(buckets / 16)
    targets: list[Target] = []
    for (table, split), count in counts.items():
        targets.append(Target(table, split, sum(each.count for each in targets), count))
    return targets


def _tasks(log: str, pieces: Sequence[Piece], first_number: int, workers: int, growth: float) -> list[Task]:
    """Small files share a task."""
    costs = [piece.size + _FILE_COST for piece in pieces]
    budget = min(PIECE_BYTES * growth, sum(costs) / workers)
    groups: list[list[tuple[int, Piece]]] = []
    spent = math.inf
    for number, (piece, cost) in enumerate(zip(pieces, costs, strict=True), first_number):
        if spent + cost > budget:
            groups.append([])
            spent = 0
        groups[-1].append((number, piece))
        spent += cost
    return [Task(log, group) for group in groups]
