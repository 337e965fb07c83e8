"""Chooses how a bucket's rows are grouped into episodes: by id, by a digest, or by cutting streams."""

from dataclasses import replace
from datetime import date

import pyarrow as pa

from rlprep.errors import InputError
from rlprep.pipelines.decode.layout import Layout
from rlprep.pipelines.planning.infer import missing_column
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.sources.base import Source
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


def with_router(log: StepLog, sample: Sample, source: Source, day: date | None) -> StepLog:
    """Choose the router. The read tasks cut streams if no other task, log or day has a say in how that is done."""
    spec, layout = log.spec, log.layout
    if not (spec.episodes.cut.is_on and layout.number == "_row"):
        return log
    from rlprep.pipelines.stages.read.spreading import AFTER, NumberedStreams, Spreading

    is_one_file = len({each.path for each in source.input_splits}) == 1
    is_in_order = "_file" in layout.ids or is_one_file
    is_numbered_here = all("_row" in part.columns.added or spec.input.env_axis for part in sample.parts)
    is_changed = (
        spec.input.where or spec.input.filter or spec.input.transform or {"_row", "_file"} & spec.input.derive.keys()
    )
    if not (spec.episodes.cut.flags and is_in_order and is_numbered_here) or is_changed or day or spec.rewards.path:
        return replace(log, router=NumberedStreams(knows_ids_of_unreadable=layout.ids == ["_file"]))
    spreading = Spreading(spec.episodes.autoreset, has_closing_rows=not spec.episodes.joined)
    return replace(log, router=spreading, schema=log.schema.append(pa.field(AFTER, pa.int64())))


def plan_grouping(
    log: StepLog, repeats: RepeatRules, day: date | None, origins: list[Origin], scratch: str | None
) -> Grouping:
    options = log.spec.episodes
    ids = LoggedIds() if log.layout.ids else DigestIds(day, in_groups=not (log.keys or log.episode_filter.reads()))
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
