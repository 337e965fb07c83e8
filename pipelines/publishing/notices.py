"""Notices tell the user what is worth knowing about a build that succeeded."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rlprep.errors import counted, listing
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.value_notices import value_notices
from rlprep.pipelines.stages.counts import Remarks
from rlprep.pipelines.stages.gates import reward_log_names
from rlprep.pipelines.stages.job import Job, JobResult
from rlprep.pipelines.stages.packing import Packing
from rlprep.pipelines.stages.profiles import normalized_spaces
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Spec
from rlprep.transform.normalization import Feature
from rlprep.transform.stored import Fit


def notices_of(build: FullBuild, job: Job, result: JobResult) -> list[str]:
    """Return the build's notices, or raise `InputError` if a full build's spec names a column that no row has."""
    spec, stats, fit = build.spec, result.stats, result.fitted.fit
    steps: list[Any] = [
        *(step for log in job.reading.logs.values() for step in log.preparation.steps),
        job.episodes.filter,
    ]
    prepared = [notice for step in steps for notice in step.notices(stats.prepared, is_dated=bool(build.day))]
    notices, never_present = [*sorted(stats.notices), *prepared, *fit.news.notices], []
    for space, features in fit.by_space.items():
        notices += _feature_notices(spec, stats.met(space), space, features, job.fitting.packing)
        present = {name for name, _ in stats.met(space)}
        if present and (never := [each.name for each in features if each.name not in present]):
            never_present.append(f"{len(never):,} {space} features are never present: {listing(never, 8)}")
    named = {role: name for role, name in job.fitting.layout.roles.items() if role in spec.columns.model_fields_set}
    named |= {f"reward.{name}": name for name in spec.columns.reward} if isinstance(spec.columns.reward, dict) else {}
    absent = {role: name for role, name in named.items() if role not in stats.roles_met}
    notices += [*build.absent_notices(absent, never_present, stats), *job.episodes.increment.notices()]
    notices += _leak_notices(job.fitting.layout)
    return [*notices, *_type_notices(spec, fit), *_remarks(spec, stats), *value_notices(result)]


def _leak_notices(layout: Layout) -> Iterator[str]:
    columns = {role: logged.columns for role, logged in layout.features.items()}
    actions = columns.get("action", [layout.roles.get("action")])
    if both := [name for name in columns.get("state_features", ()) if name in actions]:
        yield (
            f"the state gives the action away, since columns.action and columns.state_features both name "
            f"{listing(both, 5)}; remove that from columns.state_features"
        )


def _verb(count: int, for_one: str, for_several: str) -> str:
    return for_one if count == 1 else for_several


def _type_notices(spec: Spec, fit: Fit) -> Iterator[str]:
    names = {feature.name for feature in fit.state_features or ()}
    names |= {prefix + feature.name for feature in fit.action_features or () for prefix in ("", "action.")}
    if spec.features.types and not normalized_spaces(spec.features):
        yield "features.types has no effect without features.normalize"
    elif unknown := sorted(spec.features.types.keys() - names):
        yield f"features.types names features that the dataset lacks: {listing(unknown, 5)}"


def _hides_resets(remarks: Remarks) -> bool:
    """Tell whether first rows are paid far less often than second ones. Only each stream's first is a real step."""
    return remarks.paid_second_rows >= max(10, remarks.longer_parts / 2, 3 * remarks.paid_first_rows)


def _remarks(spec: Spec, stats: Stats) -> Iterator[str]:
    remarks = stats.remarks
    if count := remarks.gapped_episodes:
        keys = " and ".join(f"input.{key}" for key in ("where", "filter") if getattr(spec.input, key))
        yield (
            f"{keys} took rows from the middle of {counted(count, 'episode')}; the steps on either side of each "
            "gap are linked as if they were neighbours, and the rewards between them are lost"
        )
    if stats.unknown_actions:
        yield (
            f"unknown actions, which actions.names or the transform lacks: {stats.name_unknown_actions()}; "
            "to give them ids, set actions.on_new: extend"
        )
    if count := remarks.null_like_ids:
        yield (
            f"{counted(count, 'row')} with an id such as NULL or None were read as episodes of that name; "
            "leave the cell empty if the id is unknown"
        )
    for place, name in enumerate(reward_log_names(spec)):
        yield from _reward_remarks(spec, stats, place, name)
    if count := remarks.stateless_steps:
        yield f"{counted(count, 'step')} {_verb(count, 'has', 'have')} no state features; all are marked absent"
    if count := remarks.empty_final_states:
        yield (
            f"{counted(count, 'truncated episode')} {_verb(count, 'ends', 'end')} in a state with no feature; "
            "log null if it is not known"
        )
    if (count := remarks.empty_actions) and not spec.actions.lookup:  # a lookup counts its own misses
        yield (
            f"{counted(count, 'step')} {_verb(count, 'has', 'have')} an action with no feature; "
            "log null if there is none"
        )
    if _hides_resets(remarks) and "autoreset" not in spec.episodes.model_fields_set:
        yield (
            f"{remarks.longer_parts - remarks.paid_first_rows:,} of {remarks.longer_parts:,} episodes begin with a "
            "reward of 0, though most second steps have a reward, so their first rows may be the resets that "
            "Gymnasium's vector environments log; set episodes.autoreset: true if they are, and false if they are steps"
        )
    if count := remarks.broken_chains:
        yield f"time_diff skips a row in {counted(count, 'place')}; episode_value stops there"
    if (count := remarks.flagged_twice) > stats.endings.truncated:
        yield (
            f"{counted(count, 'episode')} {_verb(count, 'has', 'have')} both end flags and "
            f"{_verb(count, 'counts', 'count')} as terminated; if {_verb(count, 'it', 'they')} timed out, "
            "set columns.terminated: null and episodes.unflagged: terminated"
        )


def _reward_remarks(spec: Spec, stats: Stats, place: int, name: str) -> Iterator[str]:
    (ledger, remarks), own, title = stats.reward_log(place), spec.rewards.sections[place], spec.rewards.title(place)
    if count := remarks.unpaid_episodes:
        yield (
            f"{count:,} of {counted(remarks.payable_episodes, 'episode')} {_verb(count, 'has', 'have')} no match in "
            f"{name}; to leave such episodes out, set {title}.required: true"
        )
    # A reward for a whole episode never matches its earlier steps, which matters only if they get something instead.
    if (count := remarks.unpaid_steps) and (own.scope != "episode" or own.default):
        yield (
            f"{count:,} of {counted(stats.steps.total(), 'step')} {_verb(count, 'has', 'have')} no match in {name}, "
            f"and {_verb(count, 'gets', 'get')} the default of {own.default:g} from it ({title}.default)"
        )
    if count := remarks.unusable_rewards:
        yield (
            f"{counted(count, 'row')} of {name} "
            + _verb(count, "is quarantined; its step goes without it", "are quarantined; their steps go without them")
        )
    if ledger.late > ledger.joined:
        yield f"more rewards are late than joined; check {title}.window, and both logs' time zones"
    if count := remarks.contested_rewards:
        yield (
            f"{count:,} rewards went to the latest step before them, and could be an earlier one's; "
            f"to be exact, log the step's sequence_number with each, or join by {title}.key"
        )
    if count := remarks.differing_repeats:
        yield (
            f"{counted(count, 'duplicate')} in {name}, equal to another row in id, time and reward, "
            f"differed in some other column; if they are events of their own, name their id in {title}.columns.event_id"
        )
    if count := remarks.shared_keys:
        yield (
            f"{counted(count, 'reward')} found several steps with their key ({title}.key), and went to the latest "
            "one at or before them"
        )
    if count := remarks.stranded_rewards:
        yield (
            f"{counted(count, 'reward')} of a whole episode went to a last step that makes no transition, since the "
            "episode is truncated with no final state; they count only in the episode_value of earlier steps"
        )


def _feature_notices(
    spec: Spec, counts: Counter[Token], space: str, features: list[Feature], packing: Packing
) -> list[str]:
    categories = {feature.name: set(feature.categories or ()) for feature in features}
    left_out: Counter[str] = Counter()
    unseen: Counter[str] = Counter()
    for (name, category), count in sorted(counts.items(), key=str):
        if name not in categories:
            left_out[name] += count
        elif category and category not in categories[name]:
            unseen[name] += count
    notices, remedy = [], "; to add those of train, set features.on_new: extend" * (space in packing.fitted)
    if left_out:
        why = "new, or not in the transform" if packing.known[space] else "not in train"
        own_remedy = "" if space == "state" and spec.features.names else remedy
        values = f"{left_out.total():,} values: {listing(left_out, 8)}"
        notices.append(f"{len(left_out):,} {space} features are left out ({why}), with {values}{own_remedy}")
    if unseen:
        notices.append(f"{unseen.total():,} values that train lacked give zeros, in: {listing(unseen, 8)}{remedy}")
    mixed = [name for name, own in categories.items() if len(own) > 2 and sum(map(_is_number, own)) * 2 > len(own)]
    if mixed := [name for name in mixed if name not in spec.columns.types and name not in spec.features.types]:
        notices.append(f"read as categories, though they look like numbers (see columns.types): {listing(mixed, 8)}")
    return notices


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdigit()
