"""This module settles the keys that say how a log is read: its header, its axes, its nesting and its kinds of event."""

from dataclasses import dataclass

from rlprep.errors import InputError, listing
from rlprep.pipelines.planning.specs import load_spec
from rlprep.pipelines.sources.array_files import ARRAY_READERS, EnvAxisError
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.sources.header import NoHeaderError
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.decisions import guess_decision, guess_filter
from rlprep.pipelines.suggest.draft import Draft
from rlprep.pipelines.suggest.endings import find_end_flags
from rlprep.pipelines.suggest.fields import Field, has_word
from rlprep.pipelines.suggest.header import guess_header, placeholders
from rlprep.pipelines.suggest.nesting import guess_unnest, with_entries
from rlprep.pipelines.suggest.orders import Order
from rlprep.pipelines.suggest.padding import guess_padding
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.rows import sample_rows
from rlprep.pipelines.suggest.suspects import is_observed
from rlprep.schemas.spec import Spec, listed

_DEEPEST = 3  # lists within lists


@dataclass(frozen=True)
class Reading:
    source: Source
    roles: Roles | None  # None: the format says what each column is
    rewarding: tuple[tuple[Field, str], ...] = ()  # the other kinds of event that are outcomes, each with its column


def read_log(draft: Draft, has_reward_log: bool) -> Reading:
    """Sample the log, adding to the draft what that takes, and guess the columns of each decision."""
    try:
        return _read(draft, has_reward_log)
    except EnvAxisError:
        if _steps_lie_on_second_axis(draft):
            draft.guess("input.env_axis", False, "the arrays are [episodes or environments, steps, ...]")
        else:
            draft.guess("input.env_axis", True, "the arrays are [steps, environments, ...]")
    except NoHeaderError as error:
        trial = Draft(draft.given | {"input.header": placeholders(error.width)})
        rows = sample_rows(*opened(trial))
        draft.guess("input.header", guess_header(Roles(rows, trial)), "by the columns' values and their usual order")
        draft.warn(
            "the log has no header, so its columns are named by their values and usual order: "
            f"{listing(draft.value('input.header'))}; to name them yourself, run init with --set 'input.header=[...]'"
        )
    return _read(draft, has_reward_log)


def opened(draft: Draft) -> tuple[Source, Spec]:
    """Open the logs of all days, as the draft says."""
    keys = draft.keys()
    if draft.value("input.env_axis") and "columns.mdp_id" not in draft.entries:
        keys.append(("columns.mdp_id", ["_file", "_env"]))
    if lookups := [key.removeprefix("lookups.") for key in draft.given if key.startswith("lookups.")]:
        kept = [name for name in lookups if name != draft.value("actions.lookup")]  # a build joins only those in use
        keys.append(("columns.keep", list(dict.fromkeys([*listed(draft.value("columns.keep")), *kept]))))
    spec = on_every_day(load_spec(None, keys))
    logs = Logs.find(spec)
    return logs.with_lookups(logs.open_steps(spec), spec), spec


def on_every_day(spec: Spec) -> Spec:
    """Return the spec with paths that name the logs of all days."""
    keys = spec.model_dump(exclude_unset=True)
    rewards = keys.get("rewards", [])
    for section in (
        keys["input"],
        *(rewards if isinstance(rewards, list) else [rewards]),
        *keys.get("lookups", {}).values(),
    ):
        if section.get("path"):
            section["path"] = [path.replace("{ds}", "*") for path in listed(section["path"])]
    return load_spec(keys)


def _read(draft: Draft, has_reward_log: bool) -> Reading:
    source, spec = opened(draft)
    if source.defaults:
        return Reading(source, None)

    def sampled() -> Roles:
        source, spec = opened(draft)
        rows = sample_rows(source, spec, seeks_ends=not spec.input.unnest)
        return Roles(with_entries(rows, spec.input.unnest) if spec.input.unnest else rows, draft, has_reward_log)

    roles = sampled()
    if source.format in ARRAY_READERS and "input.env_axis" not in draft.entries and _has_one_env(roles):
        draft.guess("input.env_axis", True, "the arrays are [steps, 1 environment, ...]")
        try:
            roles = sampled()
        except InputError:  # only the states have that axis, as an image's one channel
            del draft.entries["input.env_axis"]
    for _ in range(_DEEPEST if "input.unnest" not in draft.given else 0):
        earlier = draft.value("input.unnest") or []
        if not (lists := [path for path in guess_unnest(roles) if path not in earlier]):
            break
        within = [f"{earlier[-1]}.{path}" if earlier else path for path in lists]
        draft.guess("input.unnest", [*earlier, *within], "each entry of these lists is a row")
        roles = sampled()
    if roles.rows.of_records is not None and not spec.input.filter and (mask := guess_padding(roles)):
        roles = sampled()
        roles.spent |= {field for field in roles.fields if field.path == mask.path}
    before = dict(draft.entries), list(draft.remarks)
    guess_decision(roles)
    if spec.input.where or not (found := guess_filter(roles)):
        return Reading(opened(draft)[0], roles)
    field, kept, others = found
    draft.entries, draft.remarks = before
    draft.guess("input.where", {field.path: kept}, "the other events are no decisions")
    rewarding = [kind for kind in others if has_word(str(kind), names.REWARD_LOG_WORDS)]
    has_reward_log = has_reward_log or bool(rewarding)
    guess_decision(roles := sampled())
    return Reading(opened(draft)[0], roles, tuple((field, kind) for kind in rewarding))


def _steps_lie_on_second_axis(draft: Draft) -> bool:
    """Say whether each state follows from its neighbour on the arrays' second axis, and not on their first."""

    def shows_steps(env_axis: bool) -> bool:
        try:
            roles = _read(Draft(draft.given | {"input.env_axis": env_axis}), False).roles
        except InputError:
            return False
        if not roles or not (env_axis or roles.draft.value("input.unnest")):
            return False
        rows, flags = roles.rows, find_end_flags(roles)
        roles.spent |= {*flags.fields, *flags.opposites}
        stream = rows.order["_env"] if env_axis else Field.of_integers("record", rows.record)
        return Order(roles, [rows.order["_file"], stream], rows.order["_row"], flags.rows, "").shows_steps

    return not shows_steps(True) and shows_steps(False)


def _has_one_env(roles: Roles) -> bool:
    """Say whether the states are [steps, 1, ...], as a vector of one environment gives them."""
    states = (field for field in roles.top if field.kind == "list" and is_observed(field) and field.items)
    return any(field.lengths.max() == 1 and isinstance(field.items[0], list) for field in states)
