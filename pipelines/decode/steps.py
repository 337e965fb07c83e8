"""This decodes a chunk of a log into the table of steps that the stages share, which has these columns.

id, number, time          the episode, the place in it, and the timestamp where one is needed
number_ns, time_ns        for times, the nanoseconds past the microsecond
state, next_state         packed features; null where none was logged
action, possible          packed, or as logged for open actions; a list of packed rows for candidates
reward, probability, discount, terminated, truncated
slate_rewards, slate_probabilities         lists, if those roles are logged by position
next_action, possible_next, time_diff      joined logs
group, split              the hash of `splits.by`, or a split that the source gave
ids.NAME, next_ids.NAME   for each of `features.ids`, the whole list as strings
carried.NAME, next.NAME   pass-through columns (see `passed`), and logged next observations
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.decode import passthrough, positions, scalars
from rlprep.pipelines.decode.columns import CellError, Column, Columns, is_all_null, is_glob
from rlprep.pipelines.decode.entries import under_both_names
from rlprep.pipelines.decode.features import FeatureDecoder, matched_columns
from rlprep.pipelines.decode.ids import id_lists
from rlprep.pipelines.decode.layout import FeatureKinds, Layout, Tokens, passed
from rlprep.pipelines.decode.tensors import has_axes
from rlprep.pipelines.decode.times import has_fraction, holds_times, instants, nanoseconds
from rlprep.pipelines.decode.vocabulary import Vocabulary
from rlprep.pipelines.kernels.hashing import hash_values, salt
from rlprep.pipelines.kernels.segments import HIGHEST, is_valid, to_numpy
from rlprep.schemas.spec import Spec
from rlprep.transform.values import NULL_LIKE, fold

_ROUNDED_ID = r"^\d([.,]\d+)?[eE]\+[1-9]\d$"  # such as 1.23457E+18


def episode_ids(columns: Columns, names: list[str], spec: Spec) -> pa.Array:
    """Return each row's id. Several columns are joined by "|", which is escaped within them to keep ids apart."""
    parts = [scalars.texts(columns.or_nulls(name), name, columns.is_untyped(name)) for name in names]
    for name, part in zip(names, parts, strict=True) if columns.untyped else ():
        if name not in spec.columns.types and (is_rounded := scalars.matches(part, _ROUNDED_ID)).any():
            raise CellError(
                row := int(is_rounded.argmax()),
                f'"{name}" is {part[row]}, a long number that was rounded on saving, so different ids may have become '
                f"one.\nSave the column as text, or set columns.types: {{{name}: string}} if these are the ids.",
            )
    if len(parts) <= 1:
        return parts[0] if parts else pa.nulls(len(columns), pa.string())
    return pc.binary_join_element_wise(*(pc.replace_substring_regex(part, r"([|\\])", r"\\\1") for part in parts), "|")


def sequence_numbers(column: Column, name: str, layout: Layout, spec: Spec) -> dict[str, pa.Array]:
    """Return the column `number`, and for a time also `number_ns`. A time declared as int64 counts nanoseconds."""
    if layout.number_is_time:
        return time_columns("number", column, name, spec)
    if spec.columns.types.get(name) == "int64" and holds_times(column, name):
        micros, nanos = time_columns("number", column, name, spec).values()
        is_too_far = to_numpy(pc.greater(pc.abs(micros), HIGHEST // 1000 - 2), False)
        return {"number": pc.add(pc.multiply(scalars.nulled(micros, is_too_far), 1000), nanos)}
    numbers = scalars.integers(column, name)
    if (
        numbers.null_count
        and spec.columns.types.get(name) != "int64"
        and (found := has_fraction(column, name, spec.input.decimal)).any()
    ):
        raise CellError(
            row := int(found.argmax()),
            f'"{name}" is {scalars.cell(column, row)}, and the rows sampled have whole numbers.\n'
            f"To read it as seconds, set columns.types: {{{name}: float64}}, and build all days anew.",
        )
    return {"number": numbers}


def time_columns(role: str, column: Column, name: str, spec: Spec) -> dict[str, pa.Array]:
    """Return times in microseconds under `role`, and under `<role>_ns` the nanoseconds that those leave out."""
    times = instants(column, name, spec.input)
    return {role: times, f"{role}_ns": nanoseconds(column, name, times)}


def require_columns(columns: Columns, names: Iterable[str]) -> None:
    """Refuse a file with a header that lacks one of these columns. A row of JSON may leave a key out."""
    for name in () if isinstance(columns.rows, list) else names:
        if not is_glob(name) and columns.get(name) is None:
            raise CellError(0, f'there is no column "{name}", which other files have.\nAdd it, or leave this file out.')


class ActionDecoder(Protocol):
    """This is the part of an action space that decoding calls."""

    def decode_chosen(
        self, columns: Columns, role: str, features: FeatureDecoder, taken: Collection[str]
    ) -> pa.Array: ...

    def decode_possible(self, column: Column, name: str, features: FeatureDecoder) -> pa.Array: ...


class StepDecoder:
    """This decodes the chunks of one task, and remembers the features and roles that it has met."""

    def __init__(
        self,
        spec: Spec,
        layout: Layout,
        actions: ActionDecoder,
        tokens: Tokens,
        only: dict[str, set[str] | None],
        reads_time: bool,
    ) -> None:
        self._spec, self._layout, self._reads_time = spec, layout, reads_time
        self.spaces = {
            space: FeatureDecoder(
                kinds, Vocabulary(tokens[space]), spec.input.decimal, only[space], _among_features(spec, layout, space)
            )
            for space, kinds in layout.kinds.items()
        }
        self._actions = actions
        self.tokens: Tokens = {space: each.vocabulary.tokens for space, each in self.spaces.items()}
        self.roles_met: set[str] = set()
        self.notices: set[str] = set()
        self.null_like_ids = 0  # rows whose id is a word such as NULL

    def kinds(self) -> dict[str, FeatureKinds]:
        """Return the layout's kinds of features, with those that decoding has met since."""
        kinds = {}
        for space, met in self.spaces.items():
            known = self._layout.kinds[space]
            numeric = {*known.numeric, *met.met_numeric}
            vectors = {name for name in met.met_lists if f"{name}.0" in numeric}  # with words where numbers belong
            text = {*known.text, *met.met_text} - set(known.numeric) - vectors
            lists = {*known.lists, *met.met_lists} - vectors
            kinds[space] = FeatureKinds(sorted(text), sorted(numeric - text), known.groups, sorted(lists))
        return kinds

    def keys(self, columns: Columns) -> dict[str, pa.Array]:
        """Decode the columns that say which step of which episode a row is."""
        layout, spec = self._layout, self._spec
        steps = {"id": episode_ids(columns, layout.ids, spec), "number": pa.array(np.zeros(len(columns), np.int64))}
        if layout.number:
            steps |= sequence_numbers(columns.or_nulls(layout.number), layout.number, layout, spec)
        return steps

    def decode(self, columns: Columns) -> pa.Table:
        layout, spec = self._layout, self._spec
        self._check_columns(columns)
        steps = self.keys(columns)
        self.null_like_ids += pc.is_in(steps["id"], pa.array(NULL_LIKE)).true_count
        if self._reads_time and (name := layout.roles.get("timestamp")):
            steps |= time_columns("time", columns.or_nulls(name), name, spec)
        elif self._reads_time and layout.number_is_time:
            steps |= {"time": steps["number"], "time_ns": steps["number_ns"]}
        if layout.reward:
            steps |= self._reward(columns)
        if spec.splits.by != "mdp_id":
            groups = scalars.texts(columns.or_nulls(spec.splits.by), spec.splits.by, columns.is_untyped(spec.splits.by))
            steps["group"] = pa.array(hash_values(groups, salt("split", spec.seed)))
        steps |= self._features(columns) | self._optional(columns) | self._passed(columns) | self._ids(columns)
        for space, met in self.spaces.items():
            self.roles_met.update(empty_list(space, name) for name in met.met_empty)
        self._check_tensors(steps)
        return pa.table(steps)

    def _check_tensors(self, steps: dict[str, pa.Array]) -> None:
        for name in self._layout.passed.names:
            gaps = passthrough.null_tensors(steps[passed(name)])
            if name not in self._layout.observations:
                gaps &= is_valid(steps["action"])
            if gaps.any():
                raise CellError(
                    int(gaps.argmax()),
                    f'"{name}" is null, and the rows sampled all have lists of a fixed size.\n'
                    f"Set columns.types: {{{name}: list}} to store plain lists, which may be null.",
                )

    def _check_columns(self, columns: Columns) -> None:
        layout = self._layout
        own = (layout.features.get(role) for role in ("state_features", "action"))
        whole = (each.columns[0] for each in own if each and each.shape != "columns")
        reward = layout.reward if isinstance(self._spec.columns.reward, str) and not self._spec.rewards.path else ()
        single = (name for name in (layout.number, layout.roles.get("action")) if name)
        require_columns(columns, [*layout.ids, *single, *reward, *whole, *layout.id_lengths])
        for role, name in layout.absent.items():
            if role == "timestamp" and not self._reads_time:
                continue
            if (column := columns.get(name)) is not None and not is_all_null(column):
                raise CellError(
                    _first_value(column),
                    f'there is a column "{name}", which the rows sampled lack.\n'
                    f"Set columns.{role}: {name} to use it, or null to pass over it.",
                )
        for role, name in layout.roles.items():
            if role not in self.roles_met and (
                columns.matching(name) if is_glob(name) else columns.get(name) is not None
            ):
                self.roles_met.add(role)
        for name in layout.reward if isinstance(self._spec.columns.reward, dict) else ():
            if columns.get(name) is not None:
                self.roles_met.add(f"reward.{name}")
            elif not isinstance(columns.rows, list):
                self.notices.add(f'some files have no column "{name}", so that term of their rewards is 0')
        for name in set(layout.observations).difference(layout.logs_next):
            if (column := columns.get(f"next_{name}")) is not None and not is_all_null(column):
                raise CellError(
                    _first_value(column),
                    f'there is a column "next_{name}", which the files sampled lack.\nGive it to all files or none.',
                )
        for name, expected in self._spec.expect.items():
            column = columns.with_shapes().or_nulls(name)
            passthrough.check_expected(column, name, expected, columns.is_untyped(name), self._spec.input.decimal)

    def _reward(self, columns: Columns) -> dict[str, pa.Array]:
        if not self._layout.reward.keys().isdisjoint(self._layout.by_position):
            return positions.slate_rewards(columns, self._layout, self._spec)
        decimal = self._spec.input.decimal
        terms = {name: scalars.numbers(columns.or_nulls(name), name, decimal) for name in self._layout.reward}
        if isinstance(self._spec.columns.reward, str):
            return {"reward": terms[self._spec.columns.reward].to_arrow()}
        with np.errstate(all="ignore"):
            weighted = [
                self._layout.reward[name] * np.where(term.null, 0, term.values) for name, term in sorted(terms.items())
            ]
            total = pa.array(sum(weighted))
        # Rows whose terms differ are in conflict, even if their sums agree.
        digest = sum(hash_values(term.to_arrow(), salt(name)) for name, term in terms.items())
        return {"reward": total, "terms": pa.array(digest)}

    def _features(self, columns: Columns) -> dict[str, pa.Array]:
        layout = self._layout
        others = {*layout.ids, layout.number or "", *layout.reward, *layout.roles.values(), *layout.observations}
        # With "outcome.click" as the reward, * may not take "outcome".
        taken = {name[: dot.start()] for name in map(fold, others) for dot in re.finditer(r"\.|$", name)}
        steps = {}
        # Narrower roles go first, so that a glob such as * leaves their columns alone.
        for role, name in (
            ("next_action", "next_action"), ("action", "action"),
            ("next_state_features", "next_state"), ("state_features", "state"),
        ):  # fmt: skip
            taken = under_both_names(taken, columns, self._spec)
            if name.endswith("state") and role in layout.features:
                steps[name] = self.spaces["state"].role(columns, layout.features[role], taken)
            elif name.endswith("action") and (role in layout.features or role in layout.roles):
                steps[name] = self._actions.decode_chosen(columns, role, self.spaces["action"], taken)
            if role in layout.features and role != "state_features":  # no role follows that one
                taken |= set(map(fold, matched_columns(columns, layout.features[role], taken).values()))
        return steps

    def _ids(self, columns: Columns) -> dict[str, pa.Array]:
        types = self._spec.columns.types
        return {
            f"{prefix}ids.{name}": id_lists(
                columns.or_nulls(prefix + name), prefix + name, columns.is_untyped(prefix + name), types.get(name)
            )
            for name in self._layout.id_lengths
            for prefix in ("", "next_")
        }

    def _optional(self, columns: Columns) -> dict[str, pa.Array]:
        def number(column: Column, name: str) -> pa.Array:
            return scalars.numbers(column, name, self._spec.input.decimal).to_arrow()

        def numbers(column: Column, name: str) -> pa.Array:
            return positions.NumberLists.of(column, name, self._spec.input.decimal).to_arrow()

        def flag(column: Column, name: str) -> pa.Array:
            return pa.array(scalars.flags(column, name))

        def possible(column: Column, name: str) -> pa.Array:
            return self._actions.decode_possible(column, name, self.spaces["action"])

        def gap(column: Column, name: str) -> pa.Array:
            gaps = passthrough.conform(column, name, pa.int64(), "int64", False)
            if pc.any(pc.less(gaps, 0)).as_py():
                raise CellError(pc.index(pc.less(gaps, 0), True).as_py(), f'"{name}" is negative.\nFix the log.')
            return gaps

        decoders: dict[str, tuple[str, Any]] = {
            "action_probability": ("probability", number),
            "discount": ("discount", number),
            "terminated": ("terminated", flag),
            "truncated": ("truncated", flag),
            "possible_actions": ("possible", possible),
            "possible_next_actions": ("possible_next", possible),
            "time_diff": ("time_diff", gap),
        }
        if self._layout.roles.get("action_probability") in self._layout.by_position:
            decoders["action_probability"] = ("slate_probabilities", numbers)
        steps = {}
        for role, name in self._layout.roles.items():
            if role in decoders:
                target, decode = decoders[role]
                steps[target] = decode(columns.encoded(name) if decode is possible else columns.or_nulls(name), name)
        return steps

    def _passed(self, columns: Columns) -> dict[str, pa.Array]:
        layout, given = self._layout, self._spec.columns
        steps = {}
        for field in layout.passed:
            name = field.name
            is_timeline = name == "reward_timeline" and name in layout.roles
            if (name in given.observations or name in given.keep) and not is_timeline:
                sources = {passed(name): name} | ({f"next.{name}": f"next_{name}"} if name in layout.logs_next else {})
                for target, source in sources.items():
                    column = (columns.with_shapes() if has_axes(field.type) else columns).or_nulls(source)
                    declared = given.types.get(name)
                    steps[target] = passthrough.conform(
                        column, source, field.type, declared, columns.is_untyped(source), self._spec.input.decimal
                    )
            elif name == "info":
                steps[passed("info")] = passthrough.as_json(columns.or_nulls(layout.roles[name]))
            else:
                steps[passed(name)] = passthrough.named_numbers(
                    columns.or_nulls(layout.roles[name]), layout.roles[name]
                )
        return steps


def empty_list(space: str, name: str) -> str:
    """Return what `roles_met` holds once a feature of unknown kind has had an empty list."""
    return f"empty.{space}.{name}"


def _among_features(spec: Spec, layout: Layout, space: str) -> set[str]:
    """Return the names that `features.ids` would have as state features. They are none, unless the spec lists them."""
    if space != "state" or not layout.has_state:
        return set()
    logged = layout.features["state_features"]
    if logged.shape == "columns":
        names = {prefix + name for name in layout.id_lengths for prefix in ("", "next_")}
    else:
        inside = f"{logged.columns[0]}."
        names = {name.removeprefix(inside) for name in layout.id_lengths if name.startswith(inside)}
    return names - {*logged.named, *(spec.features.names or ())}


def _first_value(column: Column) -> int:
    if isinstance(column, list):
        return next(row for row, value in enumerate(column) if value is not None)
    return int(is_valid(column).argmax())
