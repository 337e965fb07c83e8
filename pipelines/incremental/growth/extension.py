"""This module plans a build whose transform may grow."""

from dataclasses import replace

from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.incremental.growth import Growth, Kinds
from rlprep.pipelines.incremental.growth.appending import Appender
from rlprep.pipelines.incremental.growth.carried import CarriedStrings
from rlprep.pipelines.incremental.growth.features import options_like
from rlprep.pipelines.incremental.growth.launches import Launches
from rlprep.pipelines.incremental.growth.survey import NewcomerSurvey
from rlprep.pipelines.stages.job import Job
from rlprep.transform.stored import Fit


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
        rules = replace(rules, extend=Appender(known, self._launches, self._takes_features))
        if self._takes_features:
            rules = replace(rules, options=options_like(fixed, rules.options))
            survey = replace(survey, options=rules.options, ids=tuple(rules.layout.id_lengths))
        if self._may_carry_hashes():
            job = replace(job, reading=replace(job.reading, restore=CarriedStrings.of(rules)))
        survey = NewcomerSurvey.of(survey, fixed if self._takes_features else Fit())
        return replace(job, fitting=rules, episodes=replace(job.episodes, survey=survey))

    def _may_carry_hashes(self) -> bool:
        """Tell whether the day before left out a feature that this build may want."""
        build = self._build
        days = {shard.day for shard in build.stored if shard.table == "carry"}
        return build.previous is not None and any(
            run.basis.get("fitted", True)
            or build.previous.spec_of(run)["features"]["names"] != build.spec.features.names
            for run in build.previous.runs
            if run.day in days
        )
