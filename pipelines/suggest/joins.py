"""This module guesses how reward logs and catalogues join the main log."""

from collections import Counter
from typing import Any

import numpy as np

from rlprep.errors import listing
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.companions import Table
from rlprep.pipelines.suggest.decisions import is_time
from rlprep.pipelines.suggest.draft import Entry
from rlprep.pipelines.suggest.fields import Field, combined, has_word
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.suspects import by_name, unusable
from rlprep.schemas.spec import listed
from rlprep.transform.values import text_of

Pairs = dict[Field, Field]  # from the main log's column to the other table's


def holds_rewards(table: Table, main: Roles) -> bool:
    """Say whether a table's rows are outcomes of the main log's, and not descriptions of its users or items."""
    shared, numbers = _shared_ids(main, table), [field for field in table.roles.fields if field.is_number]
    if not shared or table.is_named_for_rewards:
        return bool(shared)
    is_timed = _time_of(table) is not None
    if not any(map(_names_rows, shared)):
        return is_timed and any(field.is_named(names.EARNED) for field in numbers)
    # Beside steps that have their rewards, a table of episodes sums those up.
    return not main.of("reward") and (is_timed or any(field.is_named(names.REWARD) for field in numbers))


def _names_rows(field: Field) -> bool:
    return field.is_named((*names.DECISION, *names.EPISODE))


def reward_section(main: Roles, table: Table) -> dict[str, Entry]:
    """Return the keys that join a reward log, but for its path."""
    shared, columns = _shared_ids(main, table), dict[str, Any]()
    key, time, ids = _reward_key(main, shared), _time_of(table), main.of("mdp_id")
    section = {"filter": Entry(table.filter)} if table.filter else {}
    number = next(
        (table.namesake(field) for field in main.of("sequence_number") if field not in main.of("timestamp")), None
    )
    has_ids = bool(ids) and all(map(table.namesake, ids)) and bool(main.of("sequence_number"))
    if key and not (has_ids and not any(field.is_named(names.DECISION) for field in key)):
        is_alike = all(own.path == other.path for own, other in key.items())
        paths = [field.path for field in key] if is_alike else {own.path: other.path for own, other in key.items()}
        section["key"] = Entry(
            paths[0] if isinstance(paths, list) and len(paths) == 1 else paths, "guess: both logs have it"
        )
    elif has_ids:
        key = {field: other for field in ids if (other := table.namesake(field))}
        if not number and not (time and main.of("timestamp")):
            section["scope"] = Entry("episode", "guess: the rows name no step, so an episode's last one is paid")
    amount = next(
        iter(table.roles.named((*names.PAYOFF, *names.AMOUNT, *names.REWARD), (*names.NUMBERS, "flag"))), None
    )
    columns["reward"] = amount.path if amount else 1
    notes = ["each row is worth 1"] * (not amount)
    counts = table.roles.named(names.QUANTITY, names.NUMBERS)
    if amount and counts and amount.is_named(("price", "unit_price")):
        columns["reward"] = table.roles.new_name("revenue")
        section["derive"] = Entry({columns["reward"]: f"{amount.as_sql} * {counts[0].as_sql}"}, "guess: by their names")
    for status in table.roles.named(("status", "order_status", "state"), ("text",))[:1] if not table.filter else ():
        if 1 < status.distinct <= 10:
            kinds = [str(kind) for kind, _ in Counter(filter(None, status.cells)).most_common()]
            usual = kinds[0].replace("'", "''")
            section["filter"] = Entry(f"{status.as_sql} = '{usual}'", "CHECK: without this, all count", is_used=False)
            main.draft.notices.append(
                f"all {table.name} count, whatever their {status.path} ({listing(kinds)}); the spec shows a filter"
            )
    if time and main.of("timestamp"):
        columns["timestamp"] = time.path
    if event := _event_id(main, table, [*key.values(), *([amount] if amount else [])]):
        columns["event_id"] = event.path
        notes.append(f"rows with one {event.path} count once")
    else:
        notes.append("with no event_id, equal rows count once")
    section["columns"] = Entry(columns, f"guess: {'; '.join(notes)}")
    if "timestamp" in columns:
        section["window"] = Entry("1d", "how long after its step a reward still counts", is_used=False)
    main.spent |= {field for field in key if field.is_named(names.DECISION)}
    return section


def guess_lookup(main: Roles, table: Table) -> bool:
    """Add a catalogue to the draft, with its columns as features. Return False if it has no key in the main log."""
    draft, time = main.draft, _time_of(table)
    for own, other in _lookup_keys(main, table).items():
        is_dated = other.distinct < other.present.sum() and _differ(table.roles.top, [other])
        if is_dated and not (time and main.of("timestamp") and not _differ(table.roles.top, [other, time])):
            continue
        name = main.new_name("_".join(table.name.lower().replace("-", " ").split()))
        lookup = {"path": table.path, "key": own.path if own.path == other.path else {own.path: other.path}}
        lookup |= {"as_of": time.path} if is_dated and time else {}
        rest = [field for field in table.roles.top if field is not other and not (is_dated and field is time)]
        usable = [field for field in rest if not by_name(field) and not _is_unusable(field)]
        if _names_rows(own):
            draft.offer(f"lookups.{name}", lookup, "it may have been written after the actions")
            draft.notices.append(f"{table.path} is not read; the spec shows it as a lookup, by {own.path}")
        elif own not in main.of("action"):
            draft.guess(
                f"lookups.{name}", lookup, f"a table with {'a history' if is_dated else 'one row'} for each {own.path}"
            )
            _add_features(main, [f"{name}.{field.path}" for field in usable], is_dated)
        elif usable == rest and own.kind != "list" and not any(key.startswith("actions.") for key in draft.given):
            draft.guess(f"lookups.{name}", lookup, "a catalogue of the actions")
            for key in ("actions.open", "actions.kind"):
                draft.entries.pop(key, None)
            draft.guess("actions.lookup", name, "each action becomes its row's features; remove this to keep ids")
        else:
            draft.offer(f"lookups.{name}", lookup, "a catalogue of the actions")
            if own.kind != "list":
                draft.offer("actions.lookup", name, "each action would become all of its row's columns")
            draft.notices.append(
                f"{table.path} describes the actions, and the spec shows it as a lookup that is not in use"
            )
        return True
    return False


def _lookup_keys(main: Roles, table: Table) -> Pairs:
    """A slate cannot be looked up, so a feature that names one of the same items comes first, such as the page."""
    shared = _shared_ids(main, table)
    items = [other for own, other in shared.items() if own.kind == "list" and other.kind == "text"]
    features = (field for field in main.of("state_features") if field.kind == "text")
    return {own: other for own in features for other in items if _overlap(own, other)} | shared


def _add_features(main: Roles, paths: list[str], is_dated: bool) -> None:
    draft, key = main.draft, "columns.state_features"
    known = draft.value(key)
    if isinstance(known, str) or key in draft.given or draft.value("columns.next_state_features"):
        draft.remarks.append(f"Not used: {', '.join(paths)}.")
    elif paths:
        draft.put(key, [*listed(known), *paths], draft.entries[key].note if known else "guess: from the lookups")
        if not is_dated:
            draft.remarks.append(f"CHECK {', '.join(paths)}: the table has no times, so it may hold later values.")


def _is_unusable(field: Field) -> bool:
    """In a small catalogue, a category with few rows each is still a category."""
    is_category = field.kind == "text" and field.distinct <= min(50, 0.8 * len(field.cells))
    return not is_category and bool(
        unusable(field) or (field.kind == "text" and field.distinct == len(field.cells) > 5)
    )


def _time_of(table: Table) -> Field | None:
    named = filter(is_time, table.roles.named((*names.TIME, "updated_at", "valid_from"), ("time", *names.NUMBERS)))
    return next(named, None) or next(
        (each for each in table.roles.top if each.kind == "time" and not each.from_folder), None
    )


def _shared_ids(main: Roles, table: Table) -> Pairs:
    """Pair the ids that both have: by name, or else by their values."""
    shared: Pairs = {}
    theirs = [field for field in table.roles.fields if field.kind in names.IDS and not field.from_folder]
    for own in (field for field in main.fields if _may_be_key(main, field)):
        namesake = table.namesake(own)
        if namesake in theirs and (
            not own.is_named(("event_id", "id")) or (own.kind == "text" and _overlap(own, namesake))
        ):
            shared[own] = namesake
        elif found := [each for each in theirs if _may_be_same(own, each, table) and _overlap(own, each)]:
            shared[own] = found[0]
    return shared


def _may_be_key(main: Roles, field: Field) -> bool:
    is_named = names.ID_WORDS.intersection(field.words[-1:]) or field.is_named(
        (*names.DECISION, *names.EPISODE, *names.PERSON, "sku")
    )
    is_id = field.kind in names.IDS and is_named and not field.is_named(("event",))
    is_action = field in main.of("action") and (field.kind in names.IDS or main.draft.value("actions.slate"))
    return bool(is_id or is_action or field in main.of("mdp_id")) and not field.from_folder


def _may_be_same(own: Field, other: Field, table: Table) -> bool:
    """Small integers overlap by chance, so for those the names must agree in kind too."""
    if own.kind != "integer" and other.kind == "text":
        return other.distinct > 2
    alike = (names.REQUEST, names.PERSON, (*names.ACTION, *names.SLATE, "sku"))
    is_own_id = other.path.lower() == "id" and table.name.lower().startswith(own.words[0] if own.words else "/")
    return is_own_id or any(own.is_named(kind) and other.is_named(kind) for kind in alike)


def _overlap(own: Field, other: Field) -> bool:
    ours, theirs = (
        set(map(text_of, field.items if field.kind == "list" else field.cells)) - {None} for field in (own, other)
    )
    return len(ours & theirs) > 0.3 * min(len(ours), len(theirs))


def _reward_key(main: Roles, shared: Pairs) -> Pairs:
    """Return the shared ids that come nearest to naming one step."""
    single = [field for field in shared if field.kind in names.IDS]
    actions = [field for field in single if field in main.of("action")]
    others = sorted(
        (field for field in single if field not in actions),
        key=lambda field: (-field.distinct, not field.is_named(names.DECISION)),
    )
    is_enough = others and others[0].distinct > 0.9 * others[0].present.sum()
    return {field: shared[field] for field in (*others[:1], *(actions if others and not is_enough else ()))}


def _event_id(main: Roles, table: Table, same: list[Field]) -> Field | None:
    """Return an id of the table's own, if rows that share it agree in the `same` fields, as repeats of one event do."""
    shared = set(_shared_ids(main, table).values())
    for field in table.roles.fields:
        is_namesake = field.kind == "text" and has_word(table.name, field.words[:1]) and len(field.words) == 1
        is_id = field.kind in names.IDS and (is_namesake or names.ID_WORDS.intersection(field.words[-1:]))
        is_id = is_id and field not in shared
        is_own = is_id and not field.is_named((*names.PERSON, *names.ITEM, *names.EPISODE)) and field.present.all()
        if is_own and field.distinct > 0.5 * len(field.cells) and not _differ(same, [field]):
            return field
    return None


def _differ(fields: list[Field], keys: list[Field]) -> bool:
    """Say whether any two rows with equal keys differ in these fields."""
    codes = [field.codes for field in keys]
    return bool(np.max(combined(*codes, *(field.codes for field in fields))) > np.max(combined(*codes)))
