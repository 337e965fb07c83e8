"""This package guesses a commented spec from a sample of a log, for `rlprep init`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.planning.applied_keys import without_applied_keys
from rlprep.pipelines.planning.plan import plan_build
from rlprep.pipelines.planning.specs import load_spec, with_defaults
from rlprep.pipelines.publishing.commit import Publication
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.companions import Table, find_companions, stem_of
from rlprep.pipelines.suggest.draft import Draft, Entry
from rlprep.pipelines.suggest.episodes import guess_episodes
from rlprep.pipelines.suggest.features import guess_features
from rlprep.pipelines.suggest.joins import guess_lookup, holds_rewards, reward_section
from rlprep.pipelines.suggest.nesting import point_out_lists
from rlprep.pipelines.suggest.reading import on_every_day, read_log
from rlprep.pipelines.suggest.roles import Roles, release_namesakes
from rlprep.pipelines.suggest.unknown_action import ask_for_action
from rlprep.schemas.spec import Spec, listed
from rlprep.storage import Folder

_NEEDED_ROLES = ("mdp_id", "sequence_number", "state_features", "reward")  # for these, a null says something


@dataclass(frozen=True)
class Suggestion:
    text: str
    notices: list[str]
    problem: InputError | None  # what a build would still refuse


def suggest_spec(paths: Sequence[str], overrides: Iterable[tuple[str, Any]] = ()) -> Suggestion:
    """Suggest a spec whose input path is absolute, so that it may be saved anywhere. `overrides` are not guessed."""
    spec = load_spec(None, [*overrides, ("input.path", paths[0] if len(paths) == 1 else list(paths))])
    draft, others = Draft(_dotted(spec)), []
    name = stem_of(listed(spec.input.path)[0])
    if companions := find_companions(draft):
        main, others = companions.main, companions.others
        draft = Draft(draft.given | {"input.path": main[0] if len(main) == 1 else main})
        name = stem_of(main[0]) if len(paths) > 1 else name
    reading = read_log(draft, bool(spec.rewards.path) or any(table.is_named_for_rewards for table in others))
    source = reading.source
    if not spec.rewards.path and not draft.value("input.unnest"):
        others += [Table.of_events(field, kind, draft) for field, kind in reading.rewarding]
    draft.put("output.path", f"{name}_dataset", "beside this file")
    heading = _describe_log(source, reading.roles, others) if reading.roles else _describe_format(source, draft)
    draft.offer("features.normalize", True, "fitted on train, and saved for serving")
    if not source.splits:
        draft.offer("splits.fractions", {"train": 0.8, "valid": 0.1, "test": 0.1}, "an episode lies in one split")
    return Suggestion(draft.text(heading), [*source.notices, *draft.notices], _problem_of(draft))


def _describe_format(source: Source, draft: Draft) -> str:
    """Fill in the draft for a format that names its own columns, and return the spec's heading."""
    draft.put("input.format", source.format)
    is_bandit = source.defaults.get("columns", {}).get("sequence_number", "") is None
    if not is_bandit:
        draft.put("output.tables", ["transitions", "episodes"])
        draft.put("returns.gamma", 0.99, "the default")
    for section in ("columns", "actions"):
        for key, value in source.defaults.get(section, {}).items():
            if value not in ([], {}) and (value is not None or key in _NEEDED_ROLES):
                draft.offer(f"{section}.{key}", value, "the format implies this")
    what = f"a bandit log in {source.format}" if is_bandit else f"{source.format} episodes"
    return f"A spec for {what}. The format says what each column is, so nothing is guessed."


def _describe_log(source: Source, roles: Roles, others: list[Table]) -> str:
    """Fill in the draft with guesses from a sample of the log, and return the spec's heading."""
    draft = roles.draft
    if lacks_action := not draft.value("columns.action"):
        draft.put("columns.action", "action", "TO DO: no column is named like an action")
    shape = guess_episodes(roles)
    catalogues = _guess_reward_logs(roles, others)
    people = [
        *roles.named(names.PERSON, names.IDS),
        *(each for each in roles.of("mdp_id") if shape.order and shape.order.cut),
    ]
    for person in (each for each in people if each.is_named(names.PERSON) and names.ID_WORDS.intersection(each.words)):
        draft.offer("splits.by", person.path, "keeps all of one's episodes in one split")
    point_out_lists(roles, lacks_action)
    if lacks_action:
        ask_for_action(roles, shape)
    guess_features(roles, shape)
    for table in catalogues:
        if table.filter:
            draft.warn(f"the {table.name} events are not read, since no id joins them to the decisions")
        elif not guess_lookup(roles, table):
            draft.warn(f"{table.path} is not read: it has other columns than the main log, and no id that joins them")
    release_namesakes(roles)
    return f"A spec for {source.format} logs, from a sample of {len(roles.rows):,} rows. Check each guess."


def _guess_reward_logs(roles: Roles, others: list[Table]) -> list[Table]:
    """Put the reward logs into the draft, and return the tables that are none."""
    draft = roles.draft
    if "rewards" in draft.given:
        return others
    if path := draft.given.get("rewards.path"):
        for key, entry in reward_section(roles, Table.read(path, draft.given)).items():
            if key == "columns":
                given = draft.given.get("rewards.columns", {})
                draft.entries["rewards.columns"] = Entry(entry.value | given, entry.note * (not given))
            elif "rewards.columns" not in draft.given or "mdp_id" not in draft.given["rewards.columns"]:
                draft.entries.setdefault(f"rewards.{key}", entry)
        return others
    shared = {
        key.removeprefix("rewards."): Entry(value) for key, value in draft.given.items() if key.startswith("rewards.")
    }
    logs = [table for table in others if holds_rewards(table, roles)]
    draft.reward_logs = [{"path": Entry(table.path)} | reward_section(roles, table) | shared for table in logs]
    if logs and not draft.value("columns.reward"):
        draft.guess("columns.reward", None, "none is named like a reward, so all come from the reward log")
    elif logs and (own := roles.of("reward")):
        draft.warn(f"the reward logs are added to {own[0].path}; if it counts them already, set columns.reward: null")
    return [table for table in others if table not in logs]


def _problem_of(draft: Draft) -> InputError | None:
    """Plan a build of the draft on the sample, and return the error that it would stop with, if any."""
    try:
        spec = on_every_day(load_spec(None, draft.keys()))
        logs = Logs.find(spec := without_applied_keys(spec))
        source = logs.open_steps(spec)
        spec = with_defaults(spec, source.defaults)
        with TemporaryDirectory() as nowhere:  # planning writes nothing
            into = Publication(Folder(nowhere))
            plan_build(FullBuild(spec, None), logs.with_lookups(source, spec), logs.open_rewards(spec), into, 1)
    except InputError as error:
        return error
    return None


def _dotted(spec: Spec) -> dict[str, Any]:
    """Return the keys that the user has set, each under its dotted name."""
    keys: dict[str, Any] = {}
    for section, given in spec.model_dump(mode="json", exclude_unset=True).items():
        is_section = isinstance(given, dict) and section != "expect"
        keys |= {f"{section}.{key}": value for key, value in given.items()} if is_section else {section: given}
    return keys
