"""This opens the main log and the reward log that a spec names."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.sources import READERS, chosen_format, format_by_name, open_files, open_plain_files
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.delimited import SEPARATORS
from rlprep.pipelines.sources.files import Found, Search
from rlprep.pipelines.sources.lookups import find_lookups, lookup_paths, open_lookups, transform_files
from rlprep.pipelines.sources.tables import Tables
from rlprep.schemas.spec import Columns, Rewards, Spec, Splits, listed

_REWARD_ROLES = {"mdp_id", "sequence_number", "timestamp", "reward"}


@dataclass(frozen=True)
class Logs:
    """These are the files that a spec names, before any row of them is read."""

    steps: Found | None
    rewards: list[Found]  # for each section
    lookups: dict[str, Found]
    code: list[File]  # that of input.transform

    @classmethod
    def find(cls, spec: Spec, day: date | None = None, has_data: bool = False) -> "Logs":
        """Find both logs. With `has_data`, the caller holds the steps, and only the reward log is looked for."""
        paths, reward_paths = listed(spec.input.path), listed(spec.rewards.path)
        tables, output, steps = Tables(spec.input.format), [spec.output.path], None
        if not has_data:
            apart = [each for each in reward_paths if each not in paths] + lookup_paths(spec)
            steps = Search(output, apart, day, spec.input.version, tables).find(paths)
            if not steps.files and not day:
                raise InputError(
                    f"{', '.join(paths)} is empty: it holds no {'live ' * bool(steps.notices)}log file.\n"
                    "Give a file, a folder or a glob of logs."
                )
        elif spec.input.version is not None:
            raise InputError("input.version is the version of a table, and the rows are given as data.\nRemove it.")
        rewards = [_find_rewards(spec, section, day, tables) for section in spec.rewards.sections]
        return cls(steps, rewards, find_lookups(spec, day), transform_files(spec))

    @property
    def files(self) -> list[File]:
        logs = (self.steps, *self.rewards, *self.lookups.values())
        return [file for found in logs if found for file in found.files] + self.code

    def open_steps(self, spec: Spec) -> Source:
        assert self.steps
        return _with_notices(open_files(self.steps.files, spec, self.steps.root), self.steps)

    def with_lookups(self, source: Source, spec: Spec) -> Source:
        tables = open_lookups(spec, self.lookups)
        notices = [notice for each in (source, *tables.values()) for notice in each.notices]
        return replace(source, lookups=tables, notices=notices)

    def open_rewards(self, spec: Spec) -> list[Source]:
        return [
            _with_notices(open_plain_files(found.files, _for_rewards(spec, section, found.files), found.root), found)
            for section, found in zip(spec.rewards.sections, self.rewards, strict=True)
        ]


def _find_rewards(spec: Spec, section: Rewards, day: date | None, tables: Tables) -> Found:
    paths = listed(section.path)
    others = [each for each in lookup_paths(spec) if each not in paths]
    return Search([spec.output.path], others, day, tables=tables).find(paths)


def _for_rewards(spec: Spec, section: Rewards, files: list[File]) -> Spec:
    """Return the spec that the reward log's readers see, without the keys that describe the main log alone."""
    roles = spec.columns.model_dump(include=_REWARD_ROLES, exclude_unset=True)
    roles |= section.columns.model_dump(exclude_none=True, exclude={"event_id"})
    keys_of_log = list(section.key.values()) if isinstance(section.key, dict) else listed(section.key)
    roles["keep"] = list(dict.fromkeys([*keys_of_log, *listed(section.columns.event_id)]))
    named = {role: name for role, name in roles.items() if isinstance(name, str | list)}
    # The main log's format is a last resort, for files whose names say nothing.
    is_named = any(file.table or format_by_name(file.path) for file in files)
    guessed = "auto" if is_named or chosen_format(spec) not in READERS else spec.input.format
    keys: dict[str, Any] = {
        "format": guessed if section.format == "auto" else section.format,
        "separator": (spec.input.separator or "") + SEPARATORS,  # each of these is tried on the header
        "version": None,
        "where": {},
        "header": None,
        "unnest": [],
        "env_axis": False,
    }
    own = {
        "input": spec.input.model_copy(update=keys),
        "columns": Columns.model_validate(named),
        "splits": Splits(),
        "expect": {},
    }
    return spec.model_copy(update=own)


def _with_notices(source: Source, found: Found) -> Source:
    """Add the search's notices, and name each input split's file."""
    root = f"{found.root.rstrip('/')}/"
    named = [replace(each, name=each.path.removeprefix(root)) for each in source.input_splits]
    return replace(source, input_splits=named, notices=[*found.notices, *source.notices])
