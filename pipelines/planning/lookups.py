"""This checks each lookup against the log and its table, and chooses which of the table's rows the tasks hold."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from rlprep.errors import InputError, listing
from rlprep.pipelines.decode.columns import ORDER_COLUMNS, holds_nested, is_glob, wanted_by
from rlprep.pipelines.decode.kinds import ColumnType
from rlprep.pipelines.decode.paths import Path
from rlprep.pipelines.decode.positions import holds_lists
from rlprep.pipelines.decode.times import holds_times
from rlprep.pipelines.decode.typed_table import TableType
from rlprep.pipelines.planning.infer import named_columns
from rlprep.pipelines.planning.sample import Preview
from rlprep.pipelines.planning.sizing import read_tasks
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.sources.lookups import find_lookups, key_columns, open_lookups
from rlprep.pipelines.stages.lookups.exchange import LookupPass
from rlprep.pipelines.stages.lookups.held import Indexed, Partial, scan
from rlprep.pipelines.stages.lookups.index import Asked
from rlprep.pipelines.stages.lookups.steps import ActionLookup, Clock, LookupStep, StructLookup, logged_ids
from rlprep.pipelines.stages.lookups.table import FIELD, OWN_COLUMNS, LookupTable
from rlprep.pipelines.stages.passes import Pass
from rlprep.pipelines.stages.read.prepare import Preparation
from rlprep.pipelines.stages.unsampled import Unsampled
from rlprep.schemas.spec import Spec, listed
from rlprep.schemas.tables import ACTION_ID
from rlprep.transform.values import fold

if TYPE_CHECKING:
    from rlprep.pipelines.stages.read.derive import Derive

Step = TypeVar("Step", bound=LookupStep)
_NO_ROWS = Indexed.of(pa.schema(OWN_COLUMNS).empty_table())


class LookupPlanner:
    """Plans the lookups of a spec. `read_by_sql` holds the paths that its expressions read."""

    def __init__(self, spec: Spec, source: Source, derive: "Derive | None", read_by_sql: Sequence[str]) -> None:
        self._spec, self._derive = spec, derive
        self._tables = source.lookups or open_lookups(spec, find_lookups(spec, None))  # a build has opened them
        keys = [name for lookup in spec.lookups.values() for name in key_columns(lookup)[0]]
        self._named = [*named_columns(spec), *read_by_sql, *keys]
        _check_spec(spec)

    def reads(self) -> list[str]:
        """Return the logged columns that the lookups may need."""
        spec = self._spec
        keys = [name for lookup in spec.lookups.values() for name in key_columns(lookup)[0]]
        times = [*listed(spec.columns.timestamp), *listed(spec.columns.sequence_number)]
        return [*keys, *times, *(name for own in _action_columns(spec) for name in own)]

    def struct_names(self) -> list[str]:
        """Return the lookups that add a column. That of the actions does only if something reads it by name."""
        is_id = {name for own in _action_columns(self._spec) for name in own}.__contains__
        is_read = wanted_by(name for name in self._named if not is_id(name) and not is_glob(name.partition(".")[0]))
        return [name for name in self._spec.lookups if name != self._spec.actions.lookup or is_read(name)]

    def hides_action(self, name: str) -> bool:
        """Tell whether a lookup's column replaces that of the action's id, which must then be looked up before."""
        ids = {fold(each) for own in _action_columns(self._spec) for each in own}
        return fold(name) in ids.difference(map(fold, self._spec.input.derive))

    def struct(self, name: str, preview: Preview) -> StructLookup:
        key, table_key = self._key(name)
        remedy = "Use a key with one value in each row. Only actions.lookup finds the items of a list, for slates."
        if name == self._spec.actions.lookup:
            remedy = (
                f'Its columns can only be the features of a slate\'s items, so name "{name}" in no role or expression.'
            )
        self._refuse_lists(name, key, preview, remedy)
        unsampled, clock = self._check_key(name, key, preview), self._clock(name, preview, is_derived=False)
        step = self._with_table(StructLookup(name, key, clock, unsampled, [], _NO_ROWS), table_key, preview)
        return self._with_fields(step, self._used_fields(name, step.fields))

    def action(self, preview: Preview, is_derived: bool) -> ActionLookup:
        spec = self._spec
        name, (single, candidates) = spec.actions.lookup or "", _action_columns(spec)
        (key, table_key), as_of = self._key(name), spec.lookups[name].as_of
        unsampled, clock = self._check_key(name, key, preview), self._clock(name, preview, is_derived)
        ids, is_slate = [], spec.actions.slate
        if not is_slate:
            self._refuse_lists(name, key[:1], preview, "If each action is a list of items, set actions.slate: true.")
        for part in preview.parts:
            with part.located():
                ids.append(logged_ids(part.columns, key[0], is_slate))
        declared = spec.columns.types.get(ACTION_ID) or spec.columns.types.get(key[0])
        id_type = ColumnType.of(key[0], spec.input, ids, declared)
        step = ActionLookup(name, key, clock, unsampled, [], _NO_ROWS, single, candidates, id_type, is_slate)
        step = self._with_table(step, table_key, preview)
        if not (fields := [each for each in step.fields if fold(each) != fold(as_of or "")]):
            raise InputError(f"the table of lookups.{name} has no column beside its key.\nAdd the actions' features.")
        return self._with_fields(step, fields)

    def _key(self, name: str) -> tuple[list[str], list[str]]:
        """Return the key's columns in the log and in the table. For `actions.lookup` the action comes first."""
        key, table_key = key_columns(self._spec.lookups[name])
        if name != self._spec.actions.lookup:
            return key, table_key
        (action,) = listed(self._spec.columns.action)
        if fold(action) in (folded := list(map(fold, key))):
            at = folded.index(fold(action))
            return [action, *key[:at], *key[at + 1 :]], [table_key[at], *table_key[:at], *table_key[at + 1 :]]
        if len(key) > 1 or (isinstance(self._spec.lookups[name].key, dict) and fold(key[0]) != "action"):
            raise InputError(
                f'actions.lookup needs lookups.{name} to be keyed by the action, which is "{action}".\n'
                f"Write its key as {{{action}: {table_key[0]}}}."
            )
        return [action], table_key

    def _check_key(self, name: str, key: list[str], preview: Preview) -> Unsampled:
        lacking = [each for each in key if preview.parts and not preview.has(each)]
        for column in lacking:
            if fold(column) in map(fold, self._spec.input.derive):
                raise InputError(
                    f'lookups.{name}.key is "{column}", which is derived, and lookups come before input.derive.\n'
                    "Use a logged column, or make this one in input.transform."
                )
            if not any(isinstance(part.columns.rows, list) for part in preview.parts):
                raise _missing(preview, column, f"lookups.{name}.key", "{LOG_COLUMN: TABLE_COLUMN}")
        return Unsampled({Path((each,)): f"lookups.{name}.key" for each in lacking})

    def _refuse_lists(self, name: str, key: list[str], preview: Preview, remedy: str) -> None:
        """A list that is written as text would otherwise be taken for one key, and match nothing."""
        for column in (each for each in key if self._spec.columns.types.get(each) != "string"):
            cells = (part.columns.or_nulls(column) for part in preview.parts)
            if any(holds_nested(each) and holds_lists(each) for each in cells):
                raise InputError(f'lookups.{name}.key is "{column}", which holds lists.\n{remedy}')

    def _clock(self, name: str, preview: Preview, is_derived: bool) -> Clock | None:
        """Return what reads the steps' times. `is_derived` says that the rows have their derived columns by then."""
        spec = self._spec
        if not spec.lookups[name].as_of:
            return None
        derived = set() if is_derived else set(map(fold, spec.input.derive))
        for column in (spec.columns.timestamp, spec.columns.sequence_number):
            if column and fold(column) in derived:
                clock = Clock(column, spec.input, self._derivation(name, column, preview))
            elif column and (preview.has(column) or not preview.parts):
                clock = Clock(column, spec.input)
            else:
                continue
            parts = [
                clock.derive.with_derived(each.columns) if clock.derive else each.columns for each in preview.parts
            ]
            if column == spec.columns.timestamp or any(holds_times(each.or_nulls(column), column) for each in parts):
                return clock
        raise _missing(preview, spec.columns.timestamp or "timestamp", f"lookups.{name}.as_of", "columns.timestamp")

    def _derivation(self, name: str, column: str, preview: Preview) -> "Derive":
        from rlprep.pipelines.planning.expressions import settled_derive

        assert self._derive
        needed = self._derive.only_for(column)
        names = list(self._spec.lookups)
        if any(map(wanted_by(needed.reads()), names[names.index(name) :])):
            raise InputError(
                f'lookups.{name}.as_of needs "{column}", which is derived from a lookup that is not done by then.\n'
                "Derive the timestamp from logged columns or from an earlier lookup."
            )
        return settled_derive(needed, preview, self._spec.input, self._spec.columns.types)

    def _with_table(self, step: Step, key: list[str], preview: Preview) -> Step:
        """Read the table, and return the step with the rows that it holds and with all of the table's fields."""
        spec, name = self._spec, step.name
        input_splits, as_of = self._tables[name].input_splits, spec.lookups[name].as_of
        own = Preview(input_splits, ["*"], Preparation())
        if not own.parts:
            raise InputError(
                f"{listing(listed(spec.lookups[name].path), 3)} holds no rows.\nCorrect lookups.{name}.path."
            )
        for column, role in [*((each, "key") for each in key), *((each, "as_of") for each in listed(as_of))]:
            if not own.has(column):
                example = "{LOG_COLUMN: TABLE_COLUMN}" if role == "key" else "its column of times"
                raise _missing(own, column, f"lookups.{name}.{role}", example)
        prefix = f"{name}."
        declared = {
            each.removeprefix(prefix): kind for each, kind in spec.columns.types.items() if each.startswith(prefix)
        }
        table_type = TableType.of(spec.input, sample := [part.columns for part in own.parts], declared)
        others = {*map(fold, [*key, *listed(as_of), *declared])}
        features = [each for each in table_type.columns if fold(each) not in others and self._is_feature(step, each)]
        numeric = tuple(each for each in features if table_type.holds_numbers(each, sample))

        def asked_by_sample() -> Asked:
            parts = []
            for rows in preview.first_chunks(step.reads()):
                with rows.located():
                    parts.append(step.asked(rows.columns).distinct())
            return Asked.joined(parts)

        held = scan(LookupTable(name, input_splits, key, as_of, table_type, numeric), asked_by_sample)
        fields = [each.removeprefix(FIELD) for each in held.schema.names if each.startswith(FIELD)]
        return replace(step, held=held, fields=fields)

    def _is_feature(self, step: LookupStep, field: str) -> bool:
        """Tell whether a column of the table becomes a feature whose type the spec leaves open."""
        spec, is_action = self._spec, isinstance(step, ActionLookup)
        name, chosen = field if is_action else f"{step.name}.{field}", spec.features.names
        if {name, f"action.{name}"} & {*spec.columns.types, *spec.features.types}:
            return False
        patterns = [fold(each) for each in listed(spec.columns.state_features)]
        is_state = any(fnmatchcase(fold(name), each) or fold(step.name) == each for each in patterns)
        return is_action or (is_state and name not in spec.features.ids and (not chosen or name in chosen))

    def _used_fields(self, name: str, fields: list[str]) -> list[str]:
        """Return the fields that the spec may read. The table's time is no feature, so it counts only by its name."""
        spec, prefix = self._spec, f"{fold(name)}."
        whole = [each for each in self._named if wanted_by([each])(name) and not fold(each).startswith(prefix)]
        within = [fold(each).removeprefix(prefix) for each in self._named if fold(each).startswith(prefix)]
        exact = wanted_by(each for each in within if not is_glob(each))
        is_kept = fold(name) in map(fold, spec.columns.keep)
        timeless = [
            each for each in fields if is_kept or exact(each) or fold(each) != fold(spec.lookups[name].as_of or "")
        ]
        if whole or not all(is_glob(each) or any(map(wanted_by([each]), fields)) for each in within):
            return timeless  # if one is misspelled, the error lists them all
        text = repr(spec).lower()  # other sections name columns too
        return [each for each in timeless if wanted_by(within)(each) or f"{name}.{each}".lower() in text]

    @staticmethod
    def _with_fields(step: Step, fields: list[str]) -> Step:
        held = step.held
        if isinstance(held, Indexed):  # it travels with every task
            held = replace(held, rows=held.rows.select([FIELD + each for each in fields] or ["key"]))
        return replace(step, fields=fields, held=held)


def lookup_passes(preparation: Preparation, workers: int) -> list[Pass]:
    """Return a pass for each step whose table is too large to broadcast."""
    passes: list[Pass] = []
    for place, step in enumerate(preparation.steps):
        if isinstance(step, LookupStep) and isinstance(step.held, Partial):
            tasks = read_tasks("", step.held.table.input_splits, 0, workers, 1)
            passes.append(LookupPass(place, [list(task.input_splits) for task in tasks]))
    return passes


def with_action_features(spec: Spec) -> Spec:
    """Return the spec as decoding sees it, in which the actions are the columns that `actions.lookup` has made."""
    made = {name: new for own in _action_columns(spec) for name, new in own.items() if new != name}
    roles = ("action", "next_action", "possible_actions", "possible_next_actions")
    changed: dict[str, Any] = {
        role: made[name] for role in roles for name in listed(getattr(spec.columns, role)) if name in made
    }
    changed["keep"] = list(dict.fromkeys([*spec.columns.keep, ACTION_ID]))
    if spec.actions.slate:  # a type that is declared for the ids is that of the items, and the lookup has applied it
        changed["types"] = spec.columns.types | {ACTION_ID: "list"}
    return spec.model_copy(update={"columns": spec.columns.model_copy(update=changed)})


def _action_columns(spec: Spec) -> tuple[dict[str, str], dict[str, str]]:
    """Return the columns of single actions and those of candidates, each with the column of features that it makes.

    A column that the user has named may play other roles too, so it stays. One under a role's own name is replaced,
    unless a key that reads the prepared rows names it.
    """
    keys = [section.key for section in spec.rewards.sections]
    named_later = set(re.findall(r"\w+", fold(repr([spec.episodes.filter, spec.features.ids, spec.splits.by, keys]))))
    named_later |= set(map(fold, listed(spec.columns.state_features)))

    def made(*roles: str) -> dict[str, str]:
        return {
            name: f"{spec.actions.lookup}[{re.sub(r'[.*?]', '_', name)}]" if is_named else name
            for role in (roles[: 1 + spec.episodes.joined] if spec.actions.lookup else ())
            for is_named in [role == "action" or role in spec.columns.model_fields_set or role in named_later]
            for name in listed(getattr(spec.columns, role))
        }

    return made("action", "next_action"), made("possible_actions", "possible_next_actions")


def _check_spec(spec: Spec) -> None:
    actions = spec.actions
    for name, lookup in spec.lookups.items():
        if not lookup.key or not lookup.path or not name or re.search(r"[.*?]", name):
            raise InputError(f"lookups.{name} needs a path, a key, and a name with no dot, * or ?.\nCorrect it.")
    if actions.lookup is None:
        return
    if actions.lookup not in spec.lookups:
        raise InputError(
            f'actions.lookup is "{actions.lookup}", and lookups has {listing(spec.lookups) or "nothing"}.\n'
            f"Add lookups.{actions.lookup} with the catalogue's path and key."
        )
    if actions.names or actions.masks or actions.open or actions.kind not in ("auto", "features"):
        raise InputError("actions.lookup turns actions into features.\nRemove actions.names, masks, open and kind.")
    if ACTION_ID in map(fold, [*listed(spec.columns.mdp_id), *listed(spec.columns.sequence_number)]):
        raise InputError(
            f'actions.lookup makes the column "{ACTION_ID}", and the spec gives that name another role.\n'
            "Copy the logged column under another name in input.derive, and give the role to the copy."
        )
    if len(names := listed(spec.columns.action)) != 1 or is_glob(names[0]):
        raise InputError("actions.lookup needs the action's id.\nName one column in columns.action.")


def _missing(preview: Preview, column: str, key: str, remedy: str) -> InputError:
    names = [each for each in preview.all_names() if each not in ORDER_COLUMNS]
    return InputError(
        f'{key} needs the column "{column}", and {preview.parts[0].input_split.path} has only: {listing(names, 30)}.\n'
        f"Name the right one, as {'' if ' ' in remedy else 'in '}{remedy}."
    )
