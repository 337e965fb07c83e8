"""This module finds reasons not to use a column as a feature, such as that it leaks the reward."""

import re
from collections import Counter

import numpy as np
from scipy.stats import rankdata

from rlprep.pipelines.kernels.segments import Flags, Floats, Ints, Segments
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, combined, words_of
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.steps import Steps

_FEWEST_ROWS = 20  # below which a pattern may be chance
MOST_CATEGORIES = 200  # in a sample; the whole log has more
_TOO_CLOSE = 0.95
AN_INDEX = "a different integer in every row, as an index has"


def unusable(field: Field) -> str | None:
    """Return the reason why a build could not take this field as a feature, if there is one."""
    if field.kind in ("time", "bytes", "empty"):
        return {"time": "a time", "bytes": "binary", "empty": "empty in the sample"}[field.kind]
    rows = field.present.sum()
    if field.kind == "text" and (field.distinct > MOST_CATEGORIES or _FEWEST_ROWS <= rows < 2 * field.distinct):
        return "text with too many values, as an id has"
    if is_list_of_text(field):
        return "a list with too many values, as ids have" if len(set(field.items)) > MOST_CATEGORIES else None
    if field.kind == "list":
        cells = [cell for cell in field.cells if isinstance(cell, list) and cell]
        is_numeric = all(isinstance(item, int | float | None) for cell in cells[:200] for item in cell)
        # A few vectors of another length are the build's to report.
        if not is_numeric or max(Counter(map(len, cells)).values(), default=0) <= 0.95 * len(cells):
            return "a list, but not a vector of one length"
    return None


def is_list_of_text(field: Field) -> bool:
    return field.kind == "list" and set(map(type, field.items)) == {str}


def is_observed(field: Field) -> bool:
    """Say whether the log itself calls the field a part of what the agent saw."""
    return field.stem in names.OBSERVED or field.is_named(names.OBSERVED)


def state_fields(roles: Roles) -> list[Field]:
    """Return the single values and vectors that may make up the state, going by their names and kinds alone."""
    if given := roles.of("state_features"):
        return [each for field in given for each in field.walk() if not each.members]
    taken = roles.taken
    free = [field for field in roles.top if field not in taken and field.kind not in ("time", "bytes", "empty")]
    whole = [field for field in free if field.is_named(names.STATE) or is_observed(field)]
    leaves = [each for field in whole if field.kind != "text" for each in field.walk() if not each.members]
    return [each for each in leaves if not by_name(each)] or [
        each
        for field in free
        for each in field.walk()
        if not (each.members or each in taken or by_name(each) or each.is_named((*names.STEP, *names.CLOCK)))
        if each.kind == "list" or not unusable(each)
    ]


def by_name(field: Field) -> str | None:
    """Return the reason why the field's name makes it a doubtful feature, if there is one."""
    words = set(field.words)
    if field.from_folder:
        return "a folder's name"
    if words & names.INDEX_WORDS and all(word.isdigit() for word in words - names.INDEX_WORDS - {"level", "number"}):
        return "an index"
    if names.ID_WORDS.intersection(field.words[-1:]):
        return "named like an id"
    if field.is_number and field.spellings.intersection(names.TIME) and np.nanmedian(field.numbers) > 1e7:
        return "a time"
    if words & names.HISTORY_WORDS or any(re.fullmatch(r"\d+[dhw]", word) for word in words):
        return None
    if names.OUTCOME_WORDS.intersection(words_of(field.path)):
        return "named like an outcome, so it may leak the reward"
    return "named like an output of the policy" if words & names.POLICY_WORDS and words != {"q"} else None


class Outcomes:
    """This holds the sampled rewards, returns and actions, which a feature must not give away."""

    def __init__(self, roles: Roles, steps: Steps | None) -> None:
        self._targets: dict[str, Floats] = {}
        rewards, actions = roles.of("reward"), roles.of("action")
        self._is_step = roles.is_step
        self._action = actions[0].codes if actions and actions[0].kind in ("integer", "text") else None
        if rewards:
            reward = np.nan_to_num(rewards[0].numbers, posinf=0, neginf=0)
            self._targets["the reward"] = reward
            if rewards[0].kind == "list" and all(isinstance(item, int | float) for item in rewards[0].items):
                reward[:] = [sum(filter(None, cell)) if isinstance(cell, list) else 0 for cell in rewards[0].cells]
            if steps:
                self._targets |= _returns(reward, steps.episodes, steps.place)

    def leak(self, field: Field) -> str | None:
        """Return the reason to think that the field gives one of them away, if there is one."""
        steps = self._is_step
        if steps.sum() < 3 or field.kind in ("map", "empty"):
            return None
        if field.kind == "list":
            return self._leak_in_vector(field)
        if field.kind == "integer" and _counts_rows(field):
            return AN_INDEX
        for name, target in self._targets.items():
            if field.is_number and _follows(field.numbers[steps], target[steps]):
                return f"follows {name} closely, so it probably leaks it"
        reward = self._targets.get("the reward")
        if reward is not None and _foretells(field.codes[steps], reward[steps]):
            return "some of its values occur only with a reward, so it probably leaks it"
        if self._action is not None and _is_function_of(self._action[steps], field.codes[steps]):
            return "the same for each action, so it describes the choice, not the state"
        return None

    def _leak_in_vector(self, field: Field) -> str | None:
        rows = self._is_step & np.array([isinstance(cell, list) and bool(cell) for cell in field.cells])
        if unusable(field) or is_list_of_text(field) or "the reward" not in self._targets:
            return None
        try:
            vectors = np.array([field.cells[row] for row in np.flatnonzero(rows)[:2000]], float)
        except (TypeError, ValueError):
            return None
        for place, values in enumerate(vectors.T[:1000]):
            if _follows(values, self._targets["the reward"][rows][:2000]):
                return f"its item {place} follows the reward closely, so it probably leaks it"
        return None


def _returns(reward: Floats, episode: Ints, place: Floats) -> dict[str, Floats]:
    order = np.lexsort((place, episode))
    episodes = Segments(episode[order])
    once = reward[order] * Segments(episode[order], place[order]).first
    so_far = np.cumsum(once)
    total, ahead = np.empty(len(order)), np.empty(len(order))
    ahead[order] = episodes.at_last(so_far) - so_far + reward[order]
    total[order] = episodes.spread(np.add.reduceat(once, episodes.starts))
    return {"the rewards still to come": ahead, "the episode's total reward": total}


def _counts_rows(field: Field) -> bool:
    values = field.numbers[field.present]
    steps = np.diff(values)
    is_counter = len(values) > 2 and (steps == 1).mean() > 0.9
    return bool(is_counter or (len(values) >= 5 * _FEWEST_ROWS and field.distinct > 0.97 * len(values)))


def _follows(values: Floats, target: Floats) -> bool:
    """Say whether the values predict the target too well to have been known before it."""
    known = np.isfinite(values)
    values, target = values[known], target[known]
    if len(values) < 3 or np.ptp(values) == 0 or np.ptp(target) == 0:
        return False
    if len(values) < _FEWEST_ROWS:
        return bool((values == target).all())
    ranks = rankdata(values)
    with np.errstate(all="ignore"):
        if max(abs(np.corrcoef(values, target)[0, 1]), abs(np.corrcoef(ranks, rankdata(target))[0, 1])) > _TOO_CLOSE:
            return True
    # A rare reward correlates weakly even with a value that separates it. This is the area under the ROC curve.
    paid = _is_unusual(target)
    count, rest = paid.sum(), (~paid).sum()
    area = (ranks[paid].mean() - (count + 1) / 2) / rest
    return bool(min(count, rest) >= 5 and abs(area - 0.5) > 0.48)


def _foretells(codes: Ints, reward: Floats) -> bool:
    """Say whether a value other than the usual one comes with a reward far more surely than chance allows."""
    paid, marked = _is_unusual(reward), codes != np.bincount(codes).argmax()
    rows, hits = np.bincount(codes), np.bincount(codes, paid)
    groups = [(marked.sum(), paid[marked].sum()), *((rows[at], hits[at]) for at in np.flatnonzero(rows >= 5))]
    return any(hit >= 0.99 * count and paid.mean() ** hit < 1e-6 and hit >= 0.1 * paid.sum() for count, hit in groups)


def _is_unusual(reward: Floats) -> Flags:
    values, counts = np.unique(reward, return_counts=True)
    unusual: Flags = reward != values[counts.argmax()]
    return unusual


def _is_function_of(action: Ints, codes: Ints) -> bool:
    """Say whether the action alone decides the value that `codes` stand for."""
    actions = len(np.unique(action))
    varies = len(codes) - np.bincount(codes).max() >= _FEWEST_ROWS
    return bool(varies and len(action) >= 3 * actions and combined(action, codes).max() + 1 == actions)
