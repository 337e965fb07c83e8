"""This module looks for columns that name a log's episodes and number their steps."""

from collections.abc import Iterator

import numpy as np

from rlprep.pipelines.kernels.segments import Segments
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.endings import EndFlags
from rlprep.pipelines.suggest.fields import Field, combined
from rlprep.pipelines.suggest.orders import Order, is_key, repeats, speaks_of_bandits
from rlprep.pipelines.suggest.roles import Roles


def by_logged_ids(roles: Roles, flags: EndFlags) -> Order | None:
    """Return the first ids and number that together tell the rows apart."""
    file, row = roles.rows.order["_file"], roles.rows.order["_row"]
    if "_group" in roles.rows.order and "columns.mdp_id" not in roles.draft.given:
        ids = [file, roles.rows.order["_group"], *environments(roles)]
        return Order(roles, ids, row, flags.rows, "each group of each file has its own steps")
    for number, is_numbered in _numbers(roles):
        for ids in _episode_ids(roles, number, is_numbered):
            is_own = [field.path for field in (*ids, number)] == ["mdp_id", "sequence_number"]
            why = f"with {number.path}, it tells the steps apart"
            if roles.of("mdp_id") or (is_key(roles, [*ids, number]) and (is_numbered or not _restart(ids, file))):
                return Order(roles, ids, number, flags.rows, why)
            if (
                roles.rows.files > 1
                and (is_own or ids[-1].is_named(names.EPISODE))
                and is_key(roles, [file, *ids, number])
            ):
                return Order(roles, [file, *ids], number, flags.rows, "the ids start again in each file")
            if is_own:
                return Order(roles, ids, number, flags.rows, why)
    if given := roles.of("mdp_id"):
        is_stream = "episodes.cut" in roles.draft.given or any(field.path == "_file" for field in given)
        is_shared = 2 * combined(*(field.codes for field in given)).max() < len(roles.rows)
        return Order(roles, given, row, flags.rows, "") if is_stream or is_shared else None
    wanted = names.TRAJECTORY if speaks_of_bandits(roles) else names.EPISODE
    for field in filter(repeats, roles.named(wanted, names.IDS)):
        ids = [file] * (roles.rows.files > 1) + environments(roles) + [field]
        return Order(roles, ids, row, flags.rows, "by its name" if len(ids) == 1 else f"{field.path} may start again")
    return None


def environments(roles: Roles) -> list[Field]:
    """Return the columns that say which of several environments a row comes from."""
    return [field for field in roles.rows.order.values() if field.path == "_env"] or [
        field for field in roles.named(names.ENVIRONMENT, names.IDS) if field.present.all() and repeats(field)
    ]


def counters(roles: Roles) -> list[Field]:
    return roles.named(names.STEP, ("integer", "time"))


def _numbers(roles: Roles) -> list[tuple[Field, bool]]:
    """Return the columns that could order the steps, each with whether it is named as a step's number."""
    if "columns.sequence_number" in roles.draft.given:
        return [(field, True) for field in roles.of("sequence_number")]
    clocks = [*roles.named((*names.STEP, *names.CLOCK), names.NUMBERS), *roles.of("timestamp")]
    numbered = counters(roles)[:2]
    return [(field, field in numbered) for field in dict.fromkeys([*numbered, *clocks])]


def _episode_ids(roles: Roles, number: Field, is_numbered: bool) -> Iterator[list[Field]]:
    """Yield the sets of columns that could name an episode, best first."""
    if given := roles.of("mdp_id"):
        yield given
    episodes = [field for field in roles.named(names.EPISODE, names.IDS) if is_numbered or repeats(field)]
    envs, producers = environments(roles), roles.named(names.PRODUCER, names.IDS)
    if is_numbered or not envs:
        yield from ([field] for field in episodes)
    yield from ([*envs, field] for field in episodes if envs)
    yield from ([producer, field] for field in episodes for producer in producers if producer is not field)
    # A number that counts all rows would tell them apart beside any column.
    if (
        is_numbered
        and not episodes
        and not (envs and envs[0].path == "_env")
        and number.distinct <= 0.9 * number.present.sum()
    ):
        yield from [envs] if envs else ([field] for field in repeated_ids(roles, number))


def repeated_ids(roles: Roles, number: Field) -> list[Field]:
    taken = roles.taken
    others = [field for field in roles.fields if field.kind in names.IDS and field not in taken and field is not number]
    others = [field for field in others if field.kind == "text" or names.ID_WORDS.intersection(field.words)]
    return [field for field in (*roles.named(names.PRODUCER, names.IDS), *others) if repeats(field)]


def _restart(ids: list[Field], file: Field) -> bool:
    """Say whether ids count up from 0 or 1 in each of several files, which times alone would not show."""
    files, numbers = Segments(file.numbers), ids[-1].numbers
    firsts = numbers[files.starts]
    counts_up = (np.diff(numbers)[~files.first[1:]] >= 0).mean() > 0.95 if (~files.first).any() else False
    return bool(file.distinct > 1 and firsts[0] in (0, 1) and (firsts == firsts[0]).mean() > 0.5 and counts_up)
