"""Under `on_new: extend`, a build appends new actions, features and values to a transform that is fixed already.

This module is what planning calls. The others are imported only by a build whose dataset grows, or has grown.
"""

from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode.layout import FeatureKinds
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.stages.job import Job
from rlprep.schemas.manifest import Manifest
from rlprep.transform.stored import Fit

Kinds = dict[str, FeatureKinds]  # for "state" and for "action"


class Growth:
    """This adapts the plan of a build to the growth of its dataset. The defaults are for one that does not grow."""

    def closed(self, fixed: Fit) -> Fit:
        """Return the parts of the fixed transform that take nothing new."""
        return fixed

    def kinds(self, fixed: Kinds, inferred: Kinds) -> Kinds:
        """Return which features are strings, given what the fixed transform says and what inference says."""
        return fixed

    def actions(self, space: ActionSpace) -> ActionSpace:
        """Return the action space with the ids that all days have given out."""
        return space

    def applied(self, job: Job) -> Job:
        """Return the job that also finds and appends what is new."""
        return job


def plan_growth(build: FullBuild) -> Growth:
    spec, fit = build.spec, build.fit
    is_extended = "extend" in (spec.actions.on_new, spec.features.on_new)
    has_other_names = fit and spec.actions.names and spec.actions.names != fit.actions
    if not (is_extended or has_other_names or (fit and build.previous and _may_have_grown(build.previous))):
        return Growth()
    from rlprep.pipelines.incremental.growth.extension import Extension

    return Extension(build)


def _may_have_grown(manifest: Manifest) -> bool:
    return any(run.launched or manifest.spec_of(run)["features"].get("on_new") == "extend" for run in manifest.runs)
