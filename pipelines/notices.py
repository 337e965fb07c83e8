"""What a user should know about a build that succeeded."""

from collections import Counter

from rlprep.errors import InputError, counted, listing
from rlprep.pipelines.stages.plan import Plan
from rlprep.pipelines.stages.stats import Stats
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit


def notices_of(plan: Plan, stats: Stats, fit: Fit) -> list[str]:
    spec, tallies = plan.spec, stats.tallies
    notices = [*sorted(stats.notices), *_role_notices(plan)]
    for space, features in (("state", fit.state_features), ("action", fit.action_features)):
        if features is not None:
            notices += _feature_notices(plan, stats, space, features)
    names = {feature.name for feature in fit.state_features or ()}
    names |= {prefix + feature.name for feature in fit.action_features or () for prefix in ("", "action.")}
    if spec.features.types and not spec.features.normalize:
        notices.append("features.types has no effect without features.normalize")
    elif unknown := sorted(spec.features.types.keys() - names):
        notices.append(f"features.types names features that the dataset lacks: {listing(unknown, 5)}")
    if tallies["gapped episodes"]:
        notices.append(
            f"input.where took rows from the middle of {counted(tallies['gapped episodes'], 'episode')}; the steps on "
            "either side of each gap are linked as if they were neighbours, and the rewards between them are lost"
        )
    if tallies["null-like ids"]:
        notices.append(
            f"{counted(tallies['null-like ids'], 'row')} with an id such as NULL or None were read as episodes of that "
            "name; leave the cell empty if the id is unknown"
        )
    if tallies["unpaid steps"]:
        notices.append(
            f"{tallies['unpaid steps']:,} of {counted(stats.steps.total(), 'step')} have no row in the reward log, "
            f"and get the default of {spec.rewards.default:g} from it (rewards.default)"
        )
    if tallies["stateless steps"]:
        notices.append(f"{tallies['stateless steps']:,} steps have no state features; all of theirs are absent")
    if tallies["empty final states"]:
        count = tallies["empty final states"]
        notices.append(f"{count:,} truncated episodes end in a state with no feature; log null if it is not known")
    if tallies["empty actions"]:
        notices.append(f"{tallies['empty actions']:,} steps have an action with no feature; log null if there is none")
    if tallies["broken chains"]:
        notices.append(f"time_diff skips a row in {tallies['broken chains']:,} places; episode_value stops there")
    if tallies["unusable rewards"]:
        notices.append(
            f"{tallies['unusable rewards']:,} rows of the reward log are quarantined; their steps go without them"
        )
    if stats.reward_ledger["late"] > stats.reward_ledger["joined"]:
        notices.append("more rewards are late than joined; check rewards.window, and both logs' time zones")
    if tallies["contested rewards"]:
        notices.append(
            f"{tallies['contested rewards']:,} rewards went to the latest step before them, and could be an earlier "
            "one's; to be exact, log the step's sequence_number with each"
        )
    if tallies["flagged twice"] > stats.endings["truncated"]:
        notices.append(
            f"{tallies['flagged twice']:,} episodes have both end flags and count as terminated; if they timed out, "
            "set columns.terminated: null and episodes.unflagged: terminated"
        )
    if plan.hold:
        notices.append("all rows are carried until a day has train rows, which fix the transform")
    if plan.day and stats.ledger["read"]:
        notices += [f'no row has the column "{name}" (columns.{role})' for role, name in _unmet(plan, stats).items()]
        terms = spec.columns.reward if isinstance(spec.columns.reward, dict) else {}
        unmet = (name for name in terms if f"reward.{name}" not in stats.roles_met)
        notices += [f'no row has the column "{name}" (columns.reward)' for name in unmet]
    return notices


def check_roles_met(plan: Plan, stats: Stats) -> None:
    """A name that no row has is more likely a slip than a role left empty. On a single day it may be either."""
    if not plan.day and stats.steps.total() and (unmet := _unmet(plan, stats)):
        role, name = next(iter(unmet.items()))
        raise InputError(f'the log has no column "{name}".\nCorrect columns.{role}, or set it to null.')


def _role_notices(plan: Plan) -> list[str]:
    """Where a column changes the values in a way that its writer may not have meant."""
    roles, notices = plan.layout.roles, []
    if "discount" in roles and "discount" not in plan.spec.columns.model_fields_set:
        notices.append(
            'a column or folder named "discount" multiplies gamma; '
            "set columns.discount to discount if that is right, and else to null"
        )
    gaps = [roles[role] for role in ("time_diff", "reward_timeline") if role in roles]
    if gaps and plan.layout.number_is_time:
        notices.append(f"the gaps in {listing(gaps)} are read as microseconds, since the sequence number is a time")
    if "reward_timeline" in roles and plan.rewards:
        notices.append("episode_value comes from the timeline, so it leaves out the reward log")
    return notices


def _unmet(plan: Plan, stats: Stats) -> dict[str, str]:
    given = plan.spec.columns.model_fields_set
    return {role: name for role, name in plan.layout.roles.items() if role in given and role not in stats.roles_met}


def _feature_notices(plan: Plan, stats: Stats, space: str, features: list[Feature]) -> list[str]:
    categories = {feature.name: set(feature.categories or ()) for feature in features}
    left_out: Counter[str] = Counter()
    unseen: Counter[str] = Counter()
    counts = stats.train[space] + stats.elsewhere[space]
    for (name, category), count in sorted(counts.items(), key=str):
        if name not in categories:
            left_out[name] += count
        elif category is not None and category not in categories[name]:
            unseen[name] += count
    notices = []
    if left_out:
        why = "new, or not in the transform" if plan.is_fitted or plan.known_names(space) else "not in train"
        values = f"{left_out.total():,} values: {listing(left_out, 8)}"
        notices.append(f"{len(left_out):,} {space} features are left out ({why}), with {values}")
    if unseen:
        notices.append(f"{unseen.total():,} values that train lacked give zeros, in: {listing(unseen, 8)}")
    present = {name for name, _ in counts}
    if counts and not plan.day and (never := [name for name in categories if name not in present]):
        notices.append(f"{len(never):,} {space} features are never present: {listing(never, 8)}")
    mixed = [name for name, own in categories.items() if len(own) > 2 and sum(map(_is_number, own)) * 2 > len(own)]
    if mixed := [
        name for name in mixed if name not in plan.spec.columns.types and name not in plan.spec.features.types
    ]:
        notices.append(f"read as categories, though they look like numbers (see columns.types): {listing(mixed, 8)}")
    return notices


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdigit()
