"""The quality checks: what the tasks measure, what judges the measures, and the report that shows them."""

from pkgutil import resolve_name

from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.quality.reviewer import Reviewer


def open_reviewer(build: FullBuild, publication: Publication) -> Reviewer:
    """A build with its checks off imports none of them."""
    kind = resolve_name("rlprep.pipelines.quality.review:FullReviewer") if build.spec.checks.enabled else Reviewer
    return kind(build, publication)
