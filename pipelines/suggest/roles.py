"""This module guesses each role's column from its name, and checks the guess against its values."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from rlprep.pipelines.decode.columns import CellError
from rlprep.pipelines.decode.scalars import flags
from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.planning.infer.actions import looks_like_masks
from rlprep.pipelines.planning.infer.roles import OPTIONAL
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.draft import Draft
from rlprep.pipelines.suggest.fields import Field
from rlprep.schemas.spec import listed
from rlprep.transform.values import fold

_MOST_ACTIONS = 1_000  # in a sample; more suggest a catalogue


class Roles:
    """This keeps track of a log's fields, and of the role that the draft gives to each."""

    def __init__(self, fields: list[Field], draft: Draft) -> None:
        self.top, self.draft = fields, draft
        self.fields = [each for field in fields for each in field.walk()]
        self._by_path = {field.path: field for field in self.fields}

    def of(self, role: str) -> list[Field]:
        paths = listed(self.draft.value(f"columns.{role}"))
        return [self._by_path[path] for path in paths if path in self._by_path]

    @property
    def taken(self) -> set[Field]:
        roles = (key.removeprefix("columns.") for key in self.draft.entries if key.startswith("columns."))
        whole = (field for role in roles if role not in ("types", "keep") for field in self.of(role))
        return {each for field in whole for each in field.walk()}

    def named(self, wanted: Sequence[str], kinds: Collection[str]) -> list[Field]:
        """Return the fields with one of these names and no role yet, best first, skipping those in a state or info."""
        taken = self.taken
        states = (field for field in self.fields if field.spellings & {*names.STATE, *names.NEXT_STATE, "info"})
        hidden = {each for field in states for member in field.members for each in member.walk()}
        found = [
            (min(wanted.index(name) for name in shared), field.path.count("."), place)
            for place, field in enumerate(self.fields)
            if (shared := field.spellings.intersection(wanted)) and field.kind in kinds
            if field not in hidden and taken.isdisjoint(field.walk())
        ]
        return [self.fields[place] for *_, place in sorted(found)]

    def claim(
        self,
        role: str,
        wanted: Sequence[str],
        kinds: Collection[str],
        why: str = "by its name",
        fits: Callable[[Field], object] = lambda _: True,
    ) -> Field | None:
        """Give a role that is still open to the best field that fits, and return the role's field, if it has one."""
        if f"columns.{role}" not in self.draft.entries:
            for field in filter(fits, self.named(wanted, kinds)):
                self.assign(role, field, why)
                break
        return next(iter(self.of(role)), None)

    def assign(self, role: str, field: Field, why: str) -> None:
        self.draft.put(f"columns.{role}", field.path, "" if field.path == role else f"guess: {why}")

    def following(self, fields: list[Field]) -> dict[Field, Field]:
        """Map each field to its next_ column if most of them have one, and else return no pairs."""
        by_path = {fold(path): field for path, field in self._by_path.items()}
        pairs = {field: by_path[name] for field in fields if (name := fold(f"next_{field.path}")) in by_path}
        return pairs if 2 * len(pairs) > len(set(fields) - set(pairs.values())) else {}

    @property
    def is_step(self) -> Flags:
        actions = self.of("action")
        return actions[0].present if actions else np.ones(len(self.fields[0].cells), bool)


def guess_decision(roles: Roles) -> None:
    """Guess the columns of the action, its probability, its candidates, its time and its reward."""
    if not roles.claim(
        "action_probability", names.PROBABILITY, names.NUMBERS, "by its name, and above 0", _is_positive
    ):
        for field in roles.named(names.LOG_PROBABILITY, names.NUMBERS)[:1]:
            roles.draft.remarks.append(f"CHECK {field.path}: columns.action_probability needs the exp() of it, logged.")
    roles.claim("timestamp", names.TIME, ("time", *names.NUMBERS), fits=_is_time)
    times = [field for field in roles.top if field.kind == "time" and field.distinct > 1 and not field.from_folder]
    for field in times[:1]:
        roles.claim("timestamp", sorted(field.spellings), ("time",), "the first column of times")
    _guess_action(roles)
    _guess_possible(roles)
    _guess_reward(roles)
    roles.claim("info", ("info",), ("map", "list", "text"))
    roles.claim("metrics", ("metrics",), ("map",), fits=lambda field: all(each.is_number for each in field.members))


def guess_endings(roles: Roles) -> None:
    why = "by its name; if it is also set at a time limit, those episodes will look finished"
    done = roles.claim("terminated", names.TERMINATED, names.FLAGS, why, _is_flag)
    timed_out = roles.claim("truncated", names.TRUNCATED, names.FLAGS, fits=_is_flag)
    if done and timed_out and _includes_time_outs(done, timed_out) and not roles.draft.value("episodes.joined"):
        roles.draft.guess("columns.terminated", None, f"{done.path} is set at time-outs too, as in Gym before 0.26")
        roles.draft.guess("episodes.unflagged", "terminated", "right if every episode was logged to its end")
    # In a shop's log, a discount is one on the price.
    if field := roles.claim("discount", ("discount",), names.NUMBERS, fits=_is_discount):
        roles.draft.guess("columns.discount", field.path, "multiplies gamma; null if it means something else")


def release_namesakes(roles: Roles) -> None:
    """Set a role to null if a column of its name does not fit it, since a build would take that column."""
    for role in OPTIONAL:
        namesake = next((field for field in roles.top if "_".join(field.words) == role), None)
        if namesake and namesake.kind != "empty" and not roles.draft.value(f"columns.{role}"):
            roles.draft.guess(f"columns.{role}", None, "the column of this name does not fit the role")


def guess_filter(roles: Roles) -> dict[str, list[str]]:
    """Return an `input.where` that keeps only the decisions, if the log has other kinds of event among them."""
    is_step = roles.is_step
    # A row with a step number and no action may be a closing row.
    is_needed = is_step | np.any([field.present for field in roles.named(names.STEP, ("integer",))], axis=0)
    for field in roles.named(names.EVENT_TYPE, ("text",)):
        kept = np.isin(field.codes, field.codes[is_needed])
        if not kept.all() and field.distinct <= 50 and field.present[kept].all():
            return {field.path: sorted({field.cells[row] for row in np.flatnonzero(kept)}, key=str)}
    return {}


def _guess_action(roles: Roles) -> None:
    draft = roles.draft
    parts = [field for field in roles.top if field.is_number and re.fullmatch(r"(action|act|a)_?\d+", field.path, re.I)]
    if len(parts) > 1 and not roles.named(("action",), ("integer", "text", "list", "map", "float")):
        draft.guess("columns.action", [field.path for field in parts], "the parts of one continuous action")
        return
    kinds = ("integer", "float", "flag", "text", "list", "map")
    action = roles.claim("action", names.ACTION, kinds, fits=lambda field: all(m.is_number for m in field.members))
    if action is None or any(key.startswith("actions.") for key in draft.given):
        return
    if action.kind in ("integer", "text") and action.distinct > _MOST_ACTIONS:
        draft.guess("actions.open", True, f"{action.distinct:,} actions in the sample, so they stay as logged")
    elif action.kind == "integer" and any("." in str(cell) for cell in action.cells):
        draft.guess("actions.kind", "discrete", "whole numbers, though written as floats")


def _guess_possible(roles: Roles) -> None:
    is_discrete = any(action.kind in ("integer", "text") for action in roles.of("action"))

    def fits(field: Field) -> bool:
        items = [item for cell in field.cells[:200] if isinstance(cell, list) for item in cell]
        return all(isinstance(item, dict | list) != is_discrete for item in items)

    possible = roles.claim("possible_actions", names.POSSIBLE, ("list",), fits=fits)
    if possible and is_discrete:
        guess_masks(roles, possible)


def guess_masks(roles: Roles, field: Field) -> None:
    verdict = looks_like_masks(field.cells, field.path)
    if verdict or (verdict is not None and "mask" in field.words):
        roles.draft.guess("actions.masks", True, f"{field.path} holds a 0 or 1 for each action")


def _guess_reward(roles: Roles) -> None:
    draft, kinds = roles.draft, (*names.NUMBERS, "flag")
    found, costs = roles.named(names.REWARD, kinds), roles.named(names.COST, kinds)
    if not found and costs:
        draft.guess("columns.reward", {costs[0].path: -1}, "a cost, so its sign is turned")
    elif not found and draft.value("rewards.path"):
        draft.guess("columns.reward", None, "none is named like a reward, so all come from the reward log")
    elif not found:
        draft.guess("columns.reward", None, "none is named like a reward, so these are taken for demonstrations")
    elif (missing := (~found[0].present[roles.is_step]).mean()) > 0.01:
        why = f"null in {missing:.0%} of the steps; written with a weight, a null counts as 0"
        draft.guess("columns.reward", {found[0].path: 1}, why)
    elif len(found) > 1:
        roles.assign("reward", found[0], f"by its name; a mix is written {{{found[0].path}: 1, {found[1].path}: 0.5}}")
    else:
        roles.assign("reward", found[0], "by its name")


def _is_positive(field: Field) -> bool:
    values = field.numbers[field.present]
    is_share = (values <= 1).mean() > 0.99 or len(field.path) > len("prob")
    return bool((values > 0).mean() > 0.99 and is_share)


def _is_time(field: Field) -> bool:
    return field.kind == "time" or bool(np.nanmedian(field.numbers) > 1e7)


def _is_flag(field: Field) -> bool:
    try:
        flags(field.cells, field.path)
    except CellError:
        return False
    return True


def _includes_time_outs(done: Field, timed_out: Field) -> bool:
    if not {"done", "dones"}.intersection(done.words) or not (_is_flag(done) and _is_flag(timed_out)):
        return False
    cut_short = flags(timed_out.cells, timed_out.path)
    return bool(cut_short.any() and flags(done.cells, done.path)[cut_short].all())


def _is_discount(field: Field) -> bool:
    values = field.numbers[field.present]
    return bool(((values >= 0) & (values <= 1)).all() and np.median(values) >= 0.9)
