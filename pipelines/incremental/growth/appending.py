"""Once the tasks have surveyed the day, this appends what is new to the transform, and says what that was.

Its notices put each logged name and value in quotes, where `rlprep forget` finds even a short one.
"""

from dataclasses import dataclass, replace

from rlprep.errors import counted, listing
from rlprep.pipelines.decode.vocabulary import HASHED
from rlprep.pipelines.incremental.growth.features import extended_features
from rlprep.pipelines.incremental.growth.launches import Launches
from rlprep.pipelines.kernels.ids import IndexedIds
from rlprep.pipelines.stages.fit import FitRules
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Ids
from rlprep.transform.ids import IdVocabulary
from rlprep.transform.normalization import Feature
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit, News
from rlprep.transform.values import spells_integer


@dataclass(frozen=True)
class Appender:
    known_actions: list[str]  # before this build
    launches: Launches
    takes_features: bool

    def __call__(self, rules: FitRules, stats: Stats, fit: Fit) -> Fit:
        """Append the day's features, values and ids to `fit`, whose actions have their new ids already."""
        grown, actions = _with_new_features(rules, stats, fit) if self.takes_features else fit, fit.actions or []
        known = len(self.known_actions or actions)
        new = {
            "action": [f"'{name}'" for name in actions[known:]],
            "state feature": _new_columns(fit.state_features, grown.state_features),
            "action feature": _new_columns(fit.action_features, grown.action_features),
        }
        notices = [
            f"appended {counted(len(own), f'new {kind}')}: {listing(own, 12)}" for kind, own in new.items() if own
        ]
        notices += [
            f"appended {counted(count, 'new id')} to {name}"
            for name in fit.ids
            if (count := grown.ids[name].count - fit.ids[name].count)
        ]
        notices += [*_displaced_notices(actions, known), *_hashed_notices(stats)]
        launched, unlaunched = self.launches.today(actions, known, {name for name, _ in stats.met("action")})
        newcomers = tuple(f"{kind} {name}" for kind, own in new.items() for name in own)
        return replace(grown, news=News(newcomers, tuple(notices), launched, unlaunched))


def _with_new_features(rules: FitRules, stats: Stats, fit: Fit) -> Fit:
    spaces = fit.by_space
    for space in spaces.keys() & rules.fixed.by_space.keys():
        spaces[space] = extended_features(rules, stats, space, spaces[space])
    ids = {name: _with_new_ids(rules, stats, name, own) for name, own in fit.ids.items()}
    return replace(fit, state_features=spaces.get("state"), action_features=spaces.get("action"), ids=ids)


def _with_new_ids(rules: FitRules, stats: Stats, name: str, known: IdVocabulary) -> IdVocabulary:
    if name not in rules.fixed.ids or not (counts := stats.surveyed.ids.get(name)):
        return known
    least = rules.options.ids.get(name, Ids()).min_count
    new = counts.without(IndexedIds.index(known)).vocabulary(known.length, least)
    return IndexedIds.index(IdVocabulary(known.length, known.data + new.data)) if new.data else known


def _new_columns(before: list[Feature] | None, after: list[Feature] | None) -> list[str]:
    if after is before:
        return []
    width, space = len(FeatureSpace(before or []).columns), FeatureSpace(after or [])
    names = [space.features[at].name for at in space.column_features[width:]]
    return [
        f"'{name}'" if column == name else f"'{name}'='{column[len(name) + 1 :]}'"
        for name, column in zip(names, space.columns[width:], strict=True)
    ]


def _displaced_notices(actions: list[str], known: int) -> list[str]:
    """Say so if integers have been their own ids, and a new one cannot be."""
    new = enumerate(actions[known:], known)
    moved = [f"'{name}' has {at}" for at, name in new if spells_integer(name) and name != str(at)]
    notice = f"the first actions are their own ids, but these new ones are not: {listing(moved, 8)}"
    return [notice] if moved and actions[0] == "0" else []


def _hashed_notices(stats: Stats) -> list[str]:
    met = stats.met("state") + stats.met("action")
    names = sorted(f"'{name.removesuffix(HASHED)}'" for name, _ in met if name.endswith(HASHED))
    notice = (
        f"some carried rows were read while these were left out, and their values are not known: {listing(names, 8)}; "
        "to fill them in, build again from the day that read them"
    )
    return [notice] if names else []
