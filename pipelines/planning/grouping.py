"""Chooses how a bucket's rows are grouped into episodes: by id, by a digest, or by cutting streams."""

from datetime import date

from rlprep.errors import InputError
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.planning.infer import missing_column
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.stages.assemble.bucket import Grouping
from rlprep.pipelines.stages.assemble.ids import DigestIds, LoggedIds
from rlprep.pipelines.stages.assemble.repeats import RepeatRules
from rlprep.pipelines.stages.job import Origin
from rlprep.pipelines.stages.read.logs import StepLog
from rlprep.schemas.spec import Spec, microseconds


def check_cut(spec: Spec, layout: Layout, sample: Sample) -> None:
    """Refuse a log that lacks what `episodes.cut` or `episodes.autoreset` goes by."""
    options, roles = spec.episodes, layout.roles
    if not options.cut.is_on and not options.autoreset:
        return
    key = "episodes.cut" if options.cut.is_on else "episodes.autoreset"
    if not layout.number:
        raise InputError(
            f"{key} needs rows in order, and the spec describes a bandit log.\nIf each file is one stream of steps, "
            "set columns.mdp_id: _file and columns.sequence_number: _row."
        )
    if (options.cut.flags or options.autoreset) and sample.parts and not {"terminated", "truncated"} & roles.keys():
        raise missing_column(sample, "terminated", "columns.terminated", f", as {key} goes by the end flags")
    if options.cut.gap and sample.parts and "timestamp" not in roles and not layout.number_is_time:
        name = spec.columns.timestamp or "timestamp"
        raise missing_column(sample, name, "columns.timestamp", ", as episodes.cut.gap needs it")


def plan_grouping(
    log: StepLog, repeats: RepeatRules, day: date | None, origins: list[Origin], scratch: str | None
) -> Grouping:
    options = log.spec.episodes
    ids = LoggedIds() if log.layout.ids else DigestIds(day, in_groups=not log.keys)
    if not options.cut.is_on and not options.autoreset:
        return Grouping(log.packing, log.schema, ids)
    from rlprep.pipelines.stages.assemble.streams import CutRules, Resets, Streams

    gap = microseconds(options.cut.gap) if options.cut.gap else None
    rules = CutRules(options.cut.flags, gap, options.autoreset, has_closing_rows=not options.joined)
    if not options.cut.is_on:
        return Resets(log.packing, log.schema, ids, rules, repeats)
    firsts: dict[str, int] = {}
    files = tuple(firsts.setdefault(origin.path, number) for number, origin in enumerate(origins))
    return Streams(log.packing, log.schema, ids, rules, repeats, day.toordinal() if day else 0, files, scratch)
