"""This module sorts the paths given to init into the main log, reward logs and catalogues, by their columns."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from rlprep.errors import InputError
from rlprep.pipelines.sources import format_by_name
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.decisions import find_action
from rlprep.pipelines.suggest.draft import Draft
from rlprep.pipelines.suggest.fields import Field, has_word, words_of
from rlprep.pipelines.suggest.reading import opened
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.rows import sample_rows
from rlprep.schemas.spec import Spec, listed

_MOST_TABLES = 12  # more are the parts of one log
_TEXT_KEYS = ("input.encoding", "input.decimal", "input.day_first", "input.timezone", "input.ambiguous_times")


@dataclass(frozen=True, eq=False)
class Table:
    """A table is a sample of the files under one path."""

    path: str | list[str]
    name: str
    roles: Roles
    filter: str | None = None  # chooses its rows, if other events lie in the same files

    @classmethod
    def read(cls, path: str | list[str], given: dict[str, object]) -> "Table":
        draft = Draft({key: value for key, value in given.items() if key in _TEXT_KEYS} | {"input.path": path})
        return cls(path, stem_of(listed(path)[0]), Roles(sample_rows(*opened(draft)), draft))

    @classmethod
    def of_events(cls, field: Field, kind: str, main: Draft) -> "Table":
        """Sample the events of one kind among the main log's rows."""
        given = {key: value for key, value in main.given.items() if key in (*_TEXT_KEYS, "input.path", "input.format")}
        draft, text = Draft(given | {"input.where": {field.path: [kind]}}), str(kind).replace("'", "''")
        rows = sample_rows(*opened(draft))
        return cls(given["input.path"], str(kind), Roles(rows, draft), f"{field.as_sql} = '{text}'")

    @cached_property
    def columns(self) -> set[str]:
        return {"_".join(words_of(field.path)) for field in self.roles.top if not field.from_folder}

    @property
    def is_named_for_rewards(self) -> bool:
        return has_word(self.name, names.REWARD_LOG_WORDS)

    def namesake(self, field: Field) -> Field | None:
        """Return the column here that is called as another table's is, such as request_id for request.id."""
        name = "_".join(words_of(field.path))
        return next((each for each in self.roles.fields if "_".join(words_of(each.path)) == name), None)


@dataclass(frozen=True)
class Companions:
    main: list[str]
    others: list[Table]


def find_companions(draft: Draft) -> Companions | None:
    """Return the main log's paths and the other tables, if the input holds tables of different shapes."""
    paths = listed(draft.given["input.path"])
    if any(key.startswith(("input.header", "input.format", "input.version", "input.env_axis")) for key in draft.given):
        return None
    try:
        source, spec = opened(draft)
        paths = paths if len(paths) > 1 else _parts_of(paths[0], spec)
        if source.defaults or not 1 < len(paths) <= _MOST_TABLES or {"npz", "hdf5"} & set(source.format.split(", ")):
            return None
        tables = [Table.read(path, draft.given) for path in paths]
    except InputError:  # reading them as one log will name the cause, if it remains one
        return None
    main = max(tables, key=lambda table: _likeness_to_main(table, draft))
    others = [table for table in tables if not _is_part_of(table, main)]
    return Companions([str(table.path) for table in tables if table not in others], others) if others else None


def stem_of(location: str) -> str:
    """Return the last part of the path that is a plain name, without its extension."""
    stems = (part.partition(".")[0].removesuffix("*").rstrip("_-") for part in reversed(location.split("/")))
    return next((stem for stem in stems if re.fullmatch(r"[\w -]+", stem)), "logs")


def _parts_of(folder: str, spec: Spec) -> list[str]:
    """Return a path for each sub-folder, and for each group of files whose names differ only by numbers."""
    found, prefix = Logs.find(spec).steps, f"{folder.rstrip('/')}/"
    groups: dict[str, list[File]] = defaultdict(list)
    for file in found.files if found else ():
        if not file.path.startswith(prefix) or (file.table and file.table.root == folder.rstrip("/")):
            return []
        if file.table or format_by_name(file.path):
            # Folders that stand for a column, such as ds=2026-03-01, lie across all tables.
            parts = file.path.removeprefix(prefix).split("/")
            depth = next(place for place, part in enumerate(parts) if "=" not in part or place == len(parts) - 1)
            name = re.sub(r"\d.*", "*", parts[depth]) if depth == len(parts) - 1 else parts[depth]
            groups["/".join([*(re.sub("=.*", "=*", part) for part in parts[:depth]), name])].append(file)
    return [
        files[0].path if len(files) == 1 and "*" in name and "=" not in name else prefix + name
        for name, files in groups.items()
    ]


def _likeness_to_main(table: Table, draft: Draft) -> tuple[int, ...]:
    roles, given = table.roles, listed(draft.given.get("columns.action"))
    actions = [field for name in given if (field := roles.at(name))] if given else find_action(roles)
    is_catalogue = any(field.distinct == len(field.cells) for field in actions if field.kind in names.IDS)
    return (
        bool(actions) or any(field.kind == "list" for field in roles.top),
        not table.is_named_for_rewards,
        has_word(table.name, names.MAIN_LOG_WORDS),
        bool(roles.named((*names.PROBABILITY, *names.POSSIBLE, *names.STATE), ("float", "list", "map"))),
        bool(roles.named((*names.DECISION, *names.EPISODE, *names.STEP), names.IDS)),
        not is_catalogue,
        len(table.columns),
    )


def _is_part_of(table: Table, main: Table) -> bool:
    """Say whether a table holds more of the main log's rows, even if a column was added or dropped between them."""
    if table is main or table.columns == main.columns:
        return True
    actions = find_action(main.roles)
    if table.is_named_for_rewards or not all(map(table.namesake, actions)):
        return False
    is_decision = any(field.is_named(names.CALLED_ACTION) for field in actions)
    return is_decision or len(table.columns & main.columns) >= 0.7 * len(main.columns)
