"""This module keeps track of a log's fields, and of the role that the draft gives to each."""

from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np

from rlprep.pipelines.decode.columns import is_glob
from rlprep.pipelines.kernels.segments import Flags
from rlprep.pipelines.planning.infer.roles import OPTIONAL
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.draft import Draft
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.rows import SampledRows
from rlprep.schemas.spec import listed
from rlprep.transform.values import fold


class Roles:
    def __init__(self, rows: SampledRows, draft: Draft, has_reward_log: bool = False) -> None:
        self.rows, self.top, self.draft, self.has_reward_log = rows, rows.fields, draft, has_reward_log
        self.fields = [each for field in self.top for each in field.walk()]
        self.spent: set[Field] = set()  # these have no role of their own, and are no features either
        self._by_path = {fold(field.path): field for field in self.fields} | rows.order
        self._by_path |= {field.path: field for field in self.fields}
        states = (field for field in self.fields if field.is_named((*names.STATE, *names.NEXT_STATE, "info")))
        self._hidden = {each for field in states for member in field.members for each in member.walk()}

    def at(self, path: str) -> Field | None:
        return self._by_path.get(path) or self._by_path.get(fold(path))

    def of(self, role: str) -> list[Field]:
        found: list[Field] = []
        for path in listed(self.draft.value(f"columns.{role}")):
            if field := self.at(path):
                found.append(field)
            elif is_glob(path):
                found += [each for each in self.fields if fnmatchcase(fold(each.path), fold(path))]
        return found

    @property
    def taken(self) -> set[Field]:
        roles = (key.removeprefix("columns.") for key in self.draft.entries if key.startswith("columns."))
        whole = (field for role in roles if role not in ("types", "keep") for field in self.of(role))
        return {each for field in (*whole, *self.spent) for each in field.walk()}

    def named(self, wanted: Sequence[str], kinds: Collection[str]) -> list[Field]:
        """Return the fields with one of these names and no role yet, best first, skipping those in a state or info."""
        taken, sought = self.taken, set(wanted)
        found = [
            (min(wanted.index(name) for name in shared), field.path.count("."), place)
            for place, field in enumerate(self.fields)
            if (shared := field.spellings & sought) and field.kind in kinds
            if field not in self._hidden and taken.isdisjoint(field.walk())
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

    def is_denied(self, role: str) -> bool:
        """Say whether the user has set a role to null."""
        return f"columns.{role}" in self.draft.given and not self.draft.value(f"columns.{role}")

    def new_name(self, name: str) -> str:
        """Return a name for a derived column that hides no logged one."""
        return self.new_name(f"{name}_") if self.at(name) else name

    @property
    def is_step(self) -> Flags:
        actions = self.of("action")
        return actions[0].present if actions else np.ones(len(self.rows), bool)


def release_namesakes(roles: Roles) -> None:
    """Set a role to null if a column of its name does not fit it, since a build would take that column."""
    for role in OPTIONAL:
        namesake = next((field for field in roles.top if "_".join(field.words) == role), None)
        if namesake and namesake.kind != "empty" and f"columns.{role}" not in roles.draft.entries:
            roles.draft.guess(f"columns.{role}", None, "the column of this name does not fit the role")
