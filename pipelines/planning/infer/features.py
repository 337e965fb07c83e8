"""This infers where features are logged, in what shape, and which of them are strings."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from rlprep.errors import InputError
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns, as_map, holds_nested, is_glob, is_text, nested
from rlprep.pipelines.decode.features import VECTORS
from rlprep.pipelines.decode.layout import FeatureColumns, FeatureKinds
from rlprep.pipelines.decode.lists import spelled_items
from rlprep.pipelines.decode.stacks import AMOUNT, CODE, number_stacks
from rlprep.pipelines.kernels.segments import is_list, unlist
from rlprep.pipelines.planning.infer.evidence import Evidence, missing_column
from rlprep.pipelines.stages.profiles import normalized_spaces
from rlprep.pipelines.stages.read.logged import LoggedRows
from rlprep.schemas.limits import MAX_NESTING
from rlprep.schemas.spec import listed


def feature_columns(log: Evidence, roles: dict[str, str], of_actions: tuple[str, ...]) -> dict[str, FeatureColumns]:
    """Return the columns of `state_features`, of the roles `of_actions`, and of their `next_` forms."""
    columns, features = log.spec.columns, {}
    if columns.state_features and not (
        (columns.observations or log.spec.features.ids) and log.is_left_out("state_features")
    ):
        log.require("columns.state_features", listed(columns.state_features), globs=True)
        features["state_features"] = _own_columns(log, "state_features")
        if log.spec.episodes.joined and "next_state_features" not in roles and log.sample.parts:
            raise missing_column(log.sample, "next_state_features", "columns.next_state_features")
    features |= {role: _own_columns(log, role) for role in of_actions}
    following = {
        f"next_{role}": _next_columns(log, role, features[role]) for role in features if f"next_{role}" in roles
    }
    return features | following


def feature_kinds(log: Evidence, features: dict[str, FeatureColumns]) -> dict[str, FeatureKinds]:
    """Return the kinds of features that are declared or known already. Decoding the sample adds the rest."""
    spec, kinds = log.spec, {}
    for space, role, prefix in (("state", "state_features", ""), ("action", "action", "action.")):
        known = log.previous.kinds[space] if log.previous else FeatureKinds()
        layout = features.get(role)
        patterns = layout.columns if layout and layout.shape == "columns" else []
        names = {name for pattern in patterns for name in log.matching(pattern) or [pattern]}
        counted = [_count_plain_numbers(log, part.columns, names) for part in log.sample.parts]
        groups = {name for name in names if not all(name in each for each in counted) and log.holds_nested(name)}
        sources = {name: name for name in names} if patterns or not layout else {layout.columns[0]: ""}
        as_text = dict.fromkeys(_numbers_with_words(log, sources, counted), False)
        as_text |= dict.fromkeys(known.numeric, False) | dict.fromkeys(known.text, True)
        as_text |= {name: kind == "string" for name, kind in spec.columns.types.items() if kind != "list"}
        bare = {
            name
            for name in names
            if name not in as_text and not all(name in each for each in counted) and _holds_bare_lists(log, name)
        }
        as_text |= dict.fromkeys(bare, True)
        declared = {name for name, kind in spec.columns.types.items() if kind == "list"} - _vectors(log, groups)
        if normalized_spaces(spec.features):
            as_text |= {name.removeprefix(prefix): kind == "ENUM" for name, kind in spec.features.types.items()}
        kinds[space] = FeatureKinds(
            sorted(name for name, text in as_text.items() if text),
            sorted(name for name, text in as_text.items() if not text),
            sorted({*groups, *known.groups}),
            sorted({*bare, *declared, *known.lists}),
        )
    return kinds


def _vectors(log: Evidence, groups: set[str]) -> set[str]:
    """Return the pass-through columns among these. For them, the type `list` is about how a tensor is stored."""
    return groups & {*log.spec.columns.keep, *log.spec.columns.observations}


def _holds_bare_lists(log: Evidence, name: str) -> bool:
    """Return whether a column of text holds lists of words without quotes, such as DuckDB's [a, b] or SQL's {a,b}."""

    def first_cells(column: Column, part: LoggedRows) -> list[str | None]:
        if isinstance(column, list) or not (part.columns.untyped and is_text(column.type)):
            return []
        return list(column[:1000].to_pylist())

    items = spelled_items(list(chain.from_iterable(log.sample.each(name, first_cells)))) or []
    return 2 * sum(type(item) is str for item in items) > len(items)


def _count_plain_numbers(log: Evidence, columns: Columns, names: set[str]) -> dict[str, int]:
    """Count the values of each of these columns that holds only numbers, and so needs no closer look."""
    counts: dict[str, int] = {}
    for stack in number_stacks(columns, names, log.spec.input.decimal, frozenset(names)):
        counts.update(zip(stack.names, (~stack.null).sum(axis=1).tolist(), strict=True))
    return counts


def _numbers_with_words(log: Evidence, sources: dict[str, str], counted: list[dict[str, int]]) -> list[str]:
    """Return the features that are mostly numbers. A stray word among them is an error, and not a category."""
    votes: Counter[str] = Counter()
    for part, counts in zip(log.sample.parts, counted, strict=True):
        with part.located():
            for source, name in sources.items():
                if source in counts:
                    votes[name] += counts[source] if _is_put_to_vote(log, name, part.columns.untyped) else 0
                    continue
                column = part.columns.or_nulls(source)
                if part.columns.untyped and isinstance(column, list) and set(map(type, column)) <= {str, type(None)}:
                    column = scalars.scalars(column, source)  # cells of CSV, in records that were unnested
                if isinstance(column, list) or is_text(column.type):
                    votes.update(_votes(log, name, column, part.columns.is_untyped(source)))
    return [name for name, count in votes.items() if count > 0]


def _votes(log: Evidence, name: str, column: Column, untyped: bool, depth: int = 0) -> dict[str, int]:
    """Count how many more numbers than words each feature has, for those that are logged with any text."""
    if holds_nested(column):
        maps = [cell for cell in nested(column) if isinstance(cell, dict)]
        if depth > MAX_NESTING or {str, dict}.isdisjoint(map(type, chain.from_iterable(map(dict.values, maps)))):
            return {}
        votes: dict[str, int] = {}
        for key in {key for cell in maps for key, value in cell.items() if isinstance(value, str | dict)}:
            cells = [cell.get(key) for cell in maps]
            votes |= _votes(log, f"{name}.{key}" if name else str(key), cells, False, depth + 1)
        return votes
    if isinstance(column, list):
        kinds = Counter(map(type, column))
        return {name: kinds[int] + kinds[float]} if kinds[str] else {}  # JSON says which are numbers: words get no vote
    if not _is_put_to_vote(log, name, untyped):
        return {}
    if scalars.matches(column, CODE).any():
        return {name: -len(column)}
    parsed = scalars.numbers(column, name, log.spec.input.decimal)
    if parsed.garbage.any() and (amounts := scalars.matches(column, AMOUNT)).sum() * 2 > (~parsed.null).sum():
        row = int(amounts.argmax())
        raise CellError(
            row,
            f'the feature "{name}" is {scalars.cell(column, row)}, a number with a unit.\n'
            f"Log the number alone, or read the feature as categories with columns.types: {{{name}: string}}.",
        )
    return {name: int((~parsed.null).sum() - 2 * parsed.garbage.sum())}


def _is_put_to_vote(log: Evidence, name: str, untyped: bool) -> bool:
    """Return whether a column's text decides its type, which it does unless the file or the spec has a say."""
    chosen = log.spec.features.names
    return untyped and name not in log.spec.columns.types and (not chosen or name in chosen)


def _own_columns(log: Evidence, role: str) -> FeatureColumns:
    given = getattr(log.spec.columns, role)
    names = listed(given)
    if log.previous and (known := log.previous.features.get(role)) and known.columns == names:
        return known
    if role == "action" and log.spec.actions.slate:  # the shape is that of each item
        return FeatureColumns("map", names, names)
    if not isinstance(given, str) or log.is_glob(given) or (log.has_values(given) and not log.holds_nested(given)):
        return FeatureColumns("columns", names, names)
    if role == "state_features" and "0" not in log.spec.columns.types and holds_string_lists(log, given):
        return FeatureColumns("columns", names, names)
    shapes = log.sample.each(given, lambda column, _: _shape(column))
    shape, width = next(filter(None, shapes), ("columns" if shapes else "map", None))
    return FeatureColumns(shape, names, names, width)


def holds_string_lists(log: Evidence, name: str) -> bool:
    def kinds_of(column: Column, _: object) -> set[type]:
        cells = nested(column[:1000])
        if not isinstance(cells, list):
            return {str if is_list(cells.type) and is_text(cells.type.value_type) else object}
        return {type(item) for cell in cells for item in (cell if isinstance(cell, VECTORS) else [cell and object()])}

    return set().union(*log.sample.each(name, kinds_of)) - {type(None)} == {str}


def _next_columns(log: Evidence, role: str, base: FeatureColumns) -> FeatureColumns:
    names = listed(getattr(log.spec.columns, f"next_{role}"))
    if base.shape != "columns" and len(names) == 1 and not log.is_glob(names[0]):
        return replace(base, columns=names)
    is_one = len(names) == 1 and log.holds_nested(names[0])
    if is_one and not (len(base.columns) == 1 and log.holds_nested(base.columns[0])):
        return FeatureColumns("map", names, names)
    if base.shape != "columns" or list(map(is_glob, names)) != list(map(is_glob, base.columns)):
        raise InputError(
            f"columns.next_{role} does not pair up with columns.{role}.\nGive as many columns, in the same order."
        )
    if len(names) > 1:
        log.require(f"columns.next_{role}", names, globs=True)
    return FeatureColumns("columns", names, base.columns)


def _shape(column: Column) -> tuple[str, int | None] | None:
    if not holds_nested(column):
        return None
    column = nested(column)
    if isinstance(column, list):
        first = next((cell for cell in column if isinstance(cell, (Mapping, *VECTORS)) and len(cell)), {})
        return ("map", None) if isinstance(first, Mapping) else ("vector", len(first))
    if not is_list(as_map(column).type):
        return "map", None
    counts = unlist(column)[0]
    return ("vector", int(counts[(counts > 0).argmax()])) if counts.any() else None
