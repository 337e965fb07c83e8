"""This infers which column plays each role that holds a single value."""

from rlprep.errors import InputError
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import Column
from rlprep.pipelines.decode.positions import holds_lists
from rlprep.pipelines.decode.times import has_fraction, holds_compact_dates, holds_times, instants
from rlprep.pipelines.planning.infer.evidence import Evidence
from rlprep.pipelines.planning.infer.passthrough import PASSED_ROLES
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.schemas.spec import listed
from rlprep.transform.values import fold

OPTIONAL = (
    "action_probability", "possible_actions", "terminated", "truncated", "discount", "next_state_features",
    "timestamp", "metrics", "info",
)  # fmt: skip
JOINED = ("next_action", "possible_next_actions", "time_diff", "reward_timeline")


def key_columns(log: Evidence) -> tuple[list[str], str | None]:
    """Return the columns of the episode's id, and the column of the sequence number."""
    columns, joined = log.spec.columns, log.spec.episodes.joined
    ids = [] if joined and log.is_left_out("mdp_id") else listed(columns.mdp_id)
    number = columns.sequence_number if ids else None
    if joined and ids and log.sample.parts and log.is_left_out("sequence_number"):
        raise InputError(
            "this joined log has an id and no sequence_number, so the rows of an episode cannot be told apart.\n"
            "Name the column in columns.sequence_number, or set that to null if each row has an id of its own, "
            "or set columns.mdp_id: null."
        )
    log.require("columns.mdp_id", ids)
    log.require("columns.sequence_number", listed(number))
    return ids, number


def number_is_time(log: Evidence, name: str) -> bool:
    returns = log.spec.returns
    found = log.sample.each(name, lambda column, _: holds_times(column, name))
    if any(found) and log.spec.columns.types.get(name) == "int64":
        if isinstance(returns.tick, str) or (log.previous and log.previous.number_is_time):
            raise InputError(
                f'columns.types makes "{name}" a count of nanoseconds, and returns.tick or earlier days take it for a '
                "time.\nGive returns.tick as a number of nanoseconds, and build all days into a new folder."
            )
        return False
    is_declared = log.spec.columns.types.get(name)
    fractions = log.sample.each(name, lambda column, _: has_fraction(column, name, log.spec.input.decimal).any())
    if is_declared == "float64" or (any(fractions) and not is_declared):  # seconds, such as a simulation's clock
        found = [True]
    has_ticks = returns.clock == "sequence_number" or isinstance(returns.tick, str)
    if found and has_ticks and all(log.sample.each(name, lambda column, _: holds_compact_dates(column, name))):
        found = [isinstance(returns.tick, str)]
        if not any(found):
            log.notices.append(
                f'"{name}" is read as integers; if it holds dates such as 20260301, set returns.tick: 1d'
            )
    is_time = log.previous.number_is_time if log.previous else any(found) if found else isinstance(returns.tick, str)

    def usable(column: Column, _: LoggedRows) -> float:
        parsed = instants(column, name, log.spec.input) if is_time else scalars.integers(column, name)
        return float(1 - parsed.null_count / len(parsed))

    if not is_time and any(fractions):  # decoding names the key that settles it
        return False
    if max(log.sample.each(name, usable), default=1) < 0.5 and _is_mostly_filled(log, name):
        raise log.wrong_type(name, "integers or times", "sequence_number")
    if returns.clock == "sequence_number" and is_time != isinstance(returns.tick, str):
        raise InputError(
            f'"{name}" is {"a time" if is_time else "an integer"}, and returns.tick is {returns.tick or "not set"}.\n'
            f"Set returns.tick to {'a duration, such as 1h' if is_time else 'an integer, or leave it out'}."
        )
    return is_time


def reward_columns(log: Evidence) -> dict[str, float]:
    reward = log.spec.columns.reward
    if reward is None:
        return {}
    weights = {reward: 1.0} if isinstance(reward, str) else reward
    if not (log.spec.rewards.path and isinstance(reward, str)):  # beside a reward log, few rows or none may have it
        log.require("columns.reward", weights)
    for name in weights:
        _require_numbers(log, name, "reward")
    return weights


def optional_roles(log: Evidence, actions: type[ActionSpace], is_bandit: bool) -> tuple[dict[str, str], dict[str, str]]:
    """Return the column of each optional role in use, and of each that the sample lacks."""
    columns, known = log.spec.columns, log.previous.roles if log.previous else {}
    # These add columns to the dataset, which would be empty throughout if the log's are.
    widening = {*PASSED_ROLES, *actions.widening_roles()}
    roles, absent = {}, {}
    for role in (*OPTIONAL, *(JOINED if log.spec.episodes.joined else ())):
        names = listed(getattr(columns, role))
        if not names or (is_bandit and role in ("terminated", "truncated")):
            continue
        name = names[0]
        if log.is_given(role):
            roles[role] = name
        elif role in ("metrics", "info") and name in columns.keep:
            continue
        elif role == "discount" and name in map(fold, listed(columns.state_features)):
            raise InputError(
                'columns.state_features lists "discount", and a column of that name also multiplies gamma.\n'
                "Set columns.discount: null if it is only a feature, or columns.discount: discount if it is both."
            )
        elif log.has(name) and (role not in widening or role in known or log.has_values(name)):
            roles[role] = name
        else:
            absent[role] = name
    for role in ("action_probability", "discount"):
        if role in roles:
            _require_numbers(log, roles[role], role)
    if "action" not in actions.feature_roles():  # a role is either one column or a set of features
        roles["action"] = listed(columns.action)[0]
    return roles, absent


def _is_mostly_filled(log: Evidence, name: str) -> bool:
    """Return whether most rows of some part have a value. Null rows say nothing of a column's type."""
    return min(log.sample.each(name, lambda column, _: scalars.scalars(column, name).null_count / len(column))) < 0.5


def _require_numbers(log: Evidence, name: str, role: str) -> None:
    if role != "discount" and any(log.sample.each(name, lambda column, _: holds_lists(column))):
        if log.spec.actions.slate:
            return
        if log.holds_nested(name):
            raise InputError(
                f'"{name}" holds lists, where a single value belongs.\n'
                f"If each action is a list of items, set actions.slate: true. Else name one entry, as in {name}.0."
            )
    found = log.sample.each(name, lambda column, _: scalars.numbers(column, name, log.spec.input.decimal))
    if any(each.garbage.any() for each in found) and all((each.garbage | each.null).all() for each in found):
        raise log.wrong_type(name, "numbers", role)
