"""This module plans a build whose transform may grow, and extends it once the tasks have surveyed the day."""

from dataclasses import dataclass, replace

from rlprep.errors import counted, listing
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.vocabulary import HASHED
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.incremental.growth import Growth, Kinds
from rlprep.pipelines.incremental.growth.carried import CarriedStrings
from rlprep.pipelines.incremental.growth.features import extended_features, options_like
from rlprep.pipelines.incremental.growth.launches import Launches
from rlprep.pipelines.incremental.growth.survey import NewcomerSurvey
from rlprep.pipelines.kernels.ids import IndexedIds
from rlprep.pipelines.stages.fit import FitRules
from rlprep.pipelines.stages.job import Job
from rlprep.pipelines.stages.stats import Stats
from rlprep.schemas.spec import Ids
from rlprep.transform.ids import IdVocabulary
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit, News
from rlprep.transform.values import spells_integer


class Extension(Growth):
    def __init__(self, build: FullBuild) -> None:
        self._build, self._launches = build, Launches.of(build)
        self._takes_features = build.spec.features.on_new == "extend"

    def closed(self, fixed: Fit) -> Fit:
        return Fit() if self._takes_features else fixed

    def kinds(self, fixed: Kinds, inferred: Kinds) -> Kinds:
        if not self._takes_features:
            return fixed
        kinds = {}
        for space, own in fixed.items():
            text, numeric = set(own.text), set(own.numeric)
            kinds[space] = replace(
                own,
                text=sorted(text | (set(inferred[space].text) - numeric)),
                numeric=sorted(numeric | (set(inferred[space].numeric) - text)),
            )
        return kinds

    def actions(self, space: ActionSpace) -> ActionSpace:
        known = self._build.fit.actions if self._build.fit else None
        names = max(space.names, known, key=len) if space.names and known else space.names  # one begins the other
        is_open = space.options.on_new == "extend"
        return replace(space, names=names, shortest_mask=1 if is_open else self._launches.first_count(known or []))

    def applied(self, job: Job) -> Job:
        rules, survey, fixed = job.fitting, job.episodes.survey, job.fitting.fixed
        known = (self._build.fit.actions if self._build.fit else rules.actions.names) or []
        rules = replace(rules, extend=_Extend(known, self._launches, self._takes_features))
        if self._takes_features:
            rules = replace(rules, options=options_like(fixed, rules.options))
            survey = replace(survey, options=rules.options, ids=tuple(rules.layout.id_lengths))
        if self._may_carry_hashes():
            job = replace(job, reading=replace(job.reading, restore=CarriedStrings.of(rules)))
        survey = NewcomerSurvey.of(survey, fixed if self._takes_features else Fit())
        return replace(job, fitting=rules, episodes=replace(job.episodes, survey=survey))

    def _may_carry_hashes(self) -> bool:
        """Tell whether the day before left out a feature that this build may want."""
        previous, days = self._build.previous, {each.day for each in self._build.stored if each.table == "carry"}
        return any(
            run.basis.get("fitted", True)
            or previous.spec_of(run)["features"]["names"] != self._build.spec.features.names
            for run in (previous.runs if previous else ())
            if previous and run.day in days
        )


@dataclass(frozen=True)
class _Extend:
    known_actions: list[str]  # before this build
    launches: Launches
    takes_features: bool

    def __call__(self, rules: FitRules, stats: Stats, fit: Fit) -> Fit:
        """Append the day's features, values and ids to `fit`, whose actions have their new ids already."""
        actions = fit.actions or []
        new = {"action": actions[len(self.known_actions) :] if self.known_actions else []}
        notices = []
        if self.takes_features:
            for space, known in rules.fixed.by_space.items():
                if space in fit.by_space:
                    features, prefix = extended_features(rules, stats, space, known), "action." * (space == "action")
                    fit = replace(fit, **{f"{space}_features": features})  # type: ignore[arg-type]
                    columns = FeatureSpace(features).columns[len(FeatureSpace(known).columns) :]
                    new.setdefault("feature", []).extend(prefix + name for name in columns)
            before, fit = fit.ids, replace(fit, ids={name: _ids(rules, stats, name, fit.ids[name]) for name in fit.ids})
            if added := [f"{n:,} of {name}" for name in before if (n := fit.ids[name].count - before[name].count)]:
                notices.append(f"new ids are appended: {listing(added)}")
        notices += _hashed_notices(stats)
        notices += [
            f"appended {counted(len(names), f'new {kind}')}: {listing(names, 12)}"
            for kind, names in new.items()
            if names
        ]
        notices += _displaced_notices(actions, new["action"])
        met = {name for name, _ in stats.met("action")}
        launched, unlaunched = self.launches.today(actions, len(actions) - len(new["action"]), met)
        newcomers = tuple(f"{kind} {name}" for kind, names in new.items() for name in names)
        return replace(fit, news=News(newcomers, tuple(notices), launched, unlaunched))


def _ids(rules: FitRules, stats: Stats, name: str, known: IdVocabulary) -> IdVocabulary:
    if name not in rules.fixed.ids or not (counts := stats.surveyed.ids.get(name)):
        return known
    least = rules.options.ids.get(name, Ids()).min_count
    new = counts.without(IndexedIds.index(known)).vocabulary(known.length, least)
    return IndexedIds.index(IdVocabulary(known.length, known.data + new.data)) if new.data else known


def _displaced_notices(actions: list[str], new: list[str]) -> list[str]:
    """Say so if integers have been their own ids, and a new one cannot be."""
    first = len(actions) - len(new)
    moved = [f"{name} has {at}" for at, name in enumerate(new, first) if spells_integer(name) and name != str(at)]
    notice = f"the first actions are their own ids, but these new ones are not: {listing(moved, 8)}"
    return [notice] if moved and actions[0] == "0" else []


def _hashed_notices(stats: Stats) -> list[str]:
    met = stats.met("state") + stats.met("action")
    names = sorted(name.removesuffix(HASHED) for name, _ in met if name.endswith(HASHED))
    notice = (
        f"some carried rows were read while these were left out, and their values are not known: {listing(names, 8)}; "
        "to fill them in, build again from the day that read them"
    )
    return [notice] if names else []
