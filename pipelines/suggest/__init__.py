"""This package guesses a commented spec from a sample of a log, for `rlprep init`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import wanted_by
from rlprep.pipelines.incremental.full import FullBuild
from rlprep.pipelines.planning.infer import Inference, named_columns
from rlprep.pipelines.planning.preparation import plan_preparation
from rlprep.pipelines.planning.reward_log import plan_rewards
from rlprep.pipelines.planning.sample import Sample
from rlprep.pipelines.planning.specs import load_spec, with_defaults
from rlprep.pipelines.planning.step_log import plan_steps
from rlprep.pipelines.sources.base import Source
from rlprep.pipelines.sources.logs import Logs
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.draft import Draft
from rlprep.pipelines.suggest.episodes import guess_episodes
from rlprep.pipelines.suggest.features import guess_features
from rlprep.pipelines.suggest.fields import sample_fields
from rlprep.pipelines.suggest.roles import Roles, guess_decision, guess_filter, release_namesakes
from rlprep.schemas.spec import RewardSections, Spec, listed


@dataclass(frozen=True)
class Suggestion:
    text: str
    notices: list[str]
    problem: InputError | None  # what a build would still refuse


def suggest_spec(paths: Sequence[str], overrides: Iterable[tuple[str, Any]] = ()) -> Suggestion:
    """Suggest a spec whose input path is absolute, so that it may be saved anywhere. `overrides` are not guessed."""
    spec = load_spec(None, [*overrides, ("input.path", paths[0] if len(paths) == 1 else list(paths))])
    locations = listed(spec.input.path)
    logs = Logs.find(_every_day(spec))
    source = logs.open_steps(spec)
    draft = Draft(_dotted(spec))
    draft.put("output.path", f"{_stem(locations[0])}_dataset", "beside this file")
    heading = _describe_episodes(source, draft) if source.defaults else _describe_log(source, spec, draft)
    draft.offer("features.normalize", True, "fitted on train, and saved for serving")
    if not source.splits:
        draft.offer("splits.fractions", {"train": 0.8, "valid": 0.1, "test": 0.1}, "an episode lies in one split")
    text = draft.text(heading)
    return Suggestion(text, source.notices, _problem_of(draft, source, logs))


def _describe_episodes(source: Source, draft: Draft) -> str:
    """Fill in the draft for a format that stores episodes, and return the spec's heading."""
    draft.put("input.format", source.format)
    draft.put("output.tables", ["transitions", "episodes"])
    for section in ("columns", "actions"):
        for key, value in source.defaults.get(section, {}).items():
            if value != []:
                draft.offer(f"{section}.{key}", value, "the format implies this")
    draft.put("returns.gamma", 0.99, "the default")
    return f"A spec for {source.format} episodes. The format says what each column is, so nothing is guessed."


def _describe_log(source: Source, spec: Spec, draft: Draft) -> str:
    """Fill in the draft with guesses from a sample of the log, and return the spec's heading."""
    roles = _roles_in(source, spec, spec.input.where, draft)
    if not spec.input.where and (where := guess_filter(roles)):
        draft.entries = {key: entry for key, entry in draft.entries.items() if key in (*draft.given, "output.path")}
        draft.guess("input.where", where, "the other events have no action; if they hold rewards, see rewards.path")
        roles = _roles_in(source, spec, where, draft)
    if not draft.value("columns.action"):
        draft.put("columns.action", "action", "TO DO: no column is named like an action")
    guess_episodes(roles)
    for person in roles.named(names.PERSON, ("integer", "text"))[:1]:
        if names.ID_WORDS.intersection(person.words):
            draft.offer("splits.by", person.path, "keeps all of one's episodes in one split")
    guess_features(roles)
    release_namesakes(roles)
    return f"A spec for {source.format} logs, from a sample of {len(roles.is_step):,} rows. Check each guess."


def _roles_in(source: Source, spec: Spec, where: dict[str, list[Any]], draft: Draft) -> Roles:
    sample = Sample(source.input_splits, lambda _: True, plan_preparation(_filtered_by(where, spec), source))
    if not any(part.columns.names for part in sample.parts):
        cause = "holds no rows" if sample.is_empty or not where else "has no row that passes input.where"
        raise InputError(f"{listed(spec.input.path)[0]} {cause}.\nGive a file, a folder or a glob of logs.")
    roles = Roles(sample_fields(sample, spec), draft)
    guess_decision(roles)
    return roles


def _filtered_by(where: dict[str, list[Any]], spec: Spec) -> Spec:
    return spec.model_copy(update={"input": spec.input.model_copy(update={"where": where})})


def _problem_of(draft: Draft, source: Source, logs: Logs) -> InputError | None:
    """Plan a build of the draft on the sample, and return the error that it would stop with, if any."""
    try:
        keys = [(key, entry.value) for key, entry in draft.entries.items() if entry.is_used]
        spec = with_defaults(load_spec(None, keys), source.defaults)
        sample = Sample(source.input_splits, wanted_by(named_columns(spec)), plan_preparation(spec, source))
        layout = Inference(spec, sample, None).layout()
        rewards = plan_rewards(spec, logs.open_rewards(spec), layout)
        plan_steps(FullBuild(spec, None), layout, sample, None, rewards.joins_by_time)
    except InputError as error:
        return error
    return None


def _every_day(spec: Spec) -> Spec:
    """Return the spec with paths that name the logs of all days."""

    def widened(section: Any) -> Any:
        return section.model_copy(update={"path": [path.replace("{ds}", "*") for path in listed(section.path)]})

    rewards = RewardSections(list(map(widened, spec.rewards.sections)))
    return spec.model_copy(update={"input": widened(spec.input), "rewards": rewards})


def _dotted(spec: Spec) -> dict[str, Any]:
    """Return the keys that the user has set, each under its dotted name."""
    keys: dict[str, Any] = {}
    for section, given in spec.model_dump(mode="json", exclude_unset=True).items():
        is_section = isinstance(given, dict) and section != "expect"
        keys |= {f"{section}.{key}": value for key, value in given.items()} if is_section else {section: given}
    return keys


def _stem(location: str) -> str:
    """Return the last part of the path that is a plain name, without its extension."""
    stems = (part.partition(".")[0] for part in reversed(location.split("/")))
    return next((stem for stem in stems if re.fullmatch(r"[\w -]+", stem)), "logs")
