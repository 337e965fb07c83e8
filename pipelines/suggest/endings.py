"""This module finds the flags that end episodes, and tells a true end from a time limit."""

from dataclasses import dataclass

import numpy as np

from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.fields import Field, flagged_by
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.steps import Steps


@dataclass(frozen=True)
class EndFlags:
    terminated: Field | None
    truncated: Field | None
    rows: Flags  # where either is set
    opposites: tuple[Field, ...] = ()  # the logged column, if `terminated` is derived by negating it

    @property
    def fields(self) -> list[Field]:
        return [field for field in (self.terminated, self.truncated) if field]

    @property
    def named(self) -> str:
        return " or ".join(field.path for field in self.fields)


def find_end_flags(roles: Roles) -> EndFlags:
    """Find the columns that would be the end flags if the log held episodes."""

    def flags(role: str, wanted: tuple[str, ...]) -> list[Field]:
        found = roles.of(role) if f"columns.{role}" in roles.draft.given else roles.named(wanted, names.FLAGS)
        return [field for field in found if field.flags is not None]

    short = (name for name, beside in names.SHORT_FLAGS.items() if roles.at(beside))
    ended = flags("terminated", (*names.TERMINATED, *names.DONE, *short))
    timed_out, opposites = flags("truncated", names.TRUNCATED), _opposites(roles, ended)[:1]
    for field in opposites:
        is_end = (field.present & ~flagged_by([field], len(roles.rows))).astype(np.int64)
        ended.insert(0, Field.of_integers(roles.new_name("terminated"), is_end, f"not {field.as_sql}::boolean"))
    if "columns.truncated" not in roles.draft.given:
        in_info = (field for field in roles.fields if field.is_named(("time_limit_truncated",)))
        timed_out += [field for field in in_info if field.flags is not None]
        # Beside `terminated`, `done` adds the time-outs, since a row with both flags is terminated.
        timed_out += [field for field in ended[1:] if field.is_named(names.DONE)]
    first = [next(iter(found), None) for found in (ended, timed_out)]
    return EndFlags(first[0], first[1], flagged_by(first, len(roles.rows)), tuple(opposites))


def _opposites(roles: Roles, ended: list[Field]) -> list[Field]:
    """Return the columns that are 0 at a termination, as TD3's `not_done` is, and the `masks` beside a `done`."""
    if "columns.terminated" in roles.draft.given or any(field.is_named(names.TERMINATED) for field in ended):
        return []
    is_done = flagged_by(ended, len(roles.rows))
    return [
        field
        for field in roles.named((*names.GOES_ON, *(("masks", "mask") if ended else ())), names.FLAGS)
        if field.flags is not None and (field.is_named(names.GOES_ON) or (field.flags | is_done).all())
        if field.is_named(names.GOES_ON) or not field.flags.all()
    ]


def guess_endings(roles: Roles, flags: EndFlags, steps: Steps | None) -> None:
    draft, done, timed_out = roles.draft, flags.terminated, flags.truncated
    if timed_out:
        roles.assign("truncated", timed_out, "by its name")
    if done and timed_out and "columns.terminated" not in draft.given and _may_include_time_outs(done, timed_out):
        name = roles.new_name("terminated")
        sql = f"{done.as_sql}::boolean and {timed_out.as_sql}::boolean is not true"
        sql += " and _last" if done.path in (roles.rows.of_records or ()) else ""
        draft.derive(name, sql, f"{done.path} is set at time-outs too, as in Stable-Baselines3 and Gym before 0.26")
        draft.put("columns.terminated", name)
        roles.spent.add(done)
    elif done and done.sql:
        draft.derive(done.path, done.sql, f"{flags.opposites[0].path} is 0 where an episode terminates")
        draft.put("columns.terminated", done.path)
    elif done:
        is_alone = done.is_named((*names.DONE, "d")) and not timed_out
        caution = "; if it is also set at a time limit, those episodes will look finished" if is_alone else ""
        roles.assign("terminated", done, f"by its name{caution}")
        if is_alone and steps and "columns.terminated" not in draft.given:
            _point_out_time_limit(roles, done, steps)
    # In a shop's log, a discount is one on the price.
    if field := roles.claim("discount", ("discount",), names.NUMBERS, fits=_is_discount):
        draft.guess("columns.discount", field.path, "multiplies gamma; null if it means something else")


def _may_include_time_outs(done: Field, timed_out: Field) -> bool:
    """A sample with no time-out cannot show it, and leaving time-outs out of `done` does no harm either way."""
    assert done.flags is not None
    return done.is_named((*names.DONE, "d")) and bool(done.flags[timed_out.flags].all())


def _point_out_time_limit(roles: Roles, done: Field, steps: Steps) -> None:
    lengths = steps.lengths
    if len(lengths) >= 2 and lengths.min() == lengths.max() >= 20:
        roles.draft.warn(
            f"{done.path} is set every {lengths[0]:,} rows, as a time limit would be; "
            f"if that is what it marks, set columns.truncated: {done.path} and columns.terminated: null"
        )


def _is_discount(field: Field) -> bool:
    values = field.numbers[field.present]
    return bool(((values >= 0) & (values <= 1)).all() and np.median(values) >= 0.9)
