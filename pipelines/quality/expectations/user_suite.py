"""This module runs the user's own expectations (`checks.suite`) on each shard, and judges the sum of the results."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rlprep.arrays import take
from rlprep.errors import InputError, counted, excerpt, listing
from rlprep.pipelines.kernels.segments import to_numpy
from rlprep.pipelines.quality.expectations.validation import great_expectations, problem_of
from rlprep.pipelines.quality.findings import MOST_EXAMPLES, Findings, name_row
from rlprep.pipelines.stages.gates import Verdict
from rlprep.schemas.limits import MAX_SPEC_BYTES
from rlprep.storage import Folder, is_outage, open_file
from rlprep.transform.space import FeatureSpace
from rlprep.transform.stored import Fit

_FILE = "suite.json"
_OF_THE_SCHEMA = (
    "expect_column_to_exist", "expect_column_type_to_be", "expect_table_column_count_to_be_between",
    "expect_table_column_count_to_equal", "expect_table_columns_to_match_ordered_list",
    "expect_table_columns_to_match_set",
)  # fmt: skip
_OF_THE_TYPE = ("expect_column_values_to_be_of_type", "expect_column_values_to_be_in_type_list")
# GX counts these by the row, but each row's result depends on the other rows.
_ACROSS_ROWS = (
    "expect_column_value_z_scores_to_be_less_than", "expect_column_values_to_be_decreasing",
    "expect_column_values_to_be_increasing", "expect_column_values_to_be_unique",
    "expect_column_values_to_not_be_outliers", "expect_compound_columns_to_be_unique",
)  # fmt: skip


@dataclass(frozen=True)
class Rule:
    """A rule is one expectation of the user's suite, along with the columns that it reads."""

    key: str  # tells two expectations of one kind and column apart
    kind: str
    columns: list[str]
    expectation: Any

    @property
    def title(self) -> str:
        return f"{self.kind}({', '.join(self.columns)})"

    @property
    def is_advice(self) -> bool:
        return bool(self.expectation.severity.value != "critical")


class UserSuite:
    def __init__(self, data: bytes, origin: str) -> None:
        self._data, self._origin = data, origin
        with great_expectations() as gx:
            try:
                listed = json.loads(data.decode("utf-8-sig"))["expectations"]
                self.rules = [_rule(gx, f"suite {number}", entry, origin) for number, entry in enumerate(listed)]
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise InputError(
                    f"{origin} is not a Great Expectations suite ({type(error).__name__}: {error}).\n"
                    "Save one with json.dump(suite.to_json_dict(), file)."
                ) from None

    @classmethod
    def read(cls, location: str) -> "UserSuite":
        try:
            with open_file(location) as file:
                return cls(file.read(MAX_SPEC_BYTES), location)
        except OSError as error:
            if is_outage(error) and not error.errno:
                raise
            raise InputError(f"cannot read the suite {location}: {error}\nCorrect checks.suite.") from None

    def share(self, folder: Folder, directory: str) -> "SharedSuite":
        """Copy the suite into the build's own folder, since a worker may not see the user's file."""
        folder.write(f"{directory}/{_FILE}", self._data)
        return SharedSuite(folder, f"{directory}/{_FILE}", self._origin)

    def judge(self, findings: Findings) -> list[tuple[Rule, Verdict]]:
        """Return each rule's verdict. Its `mostly` applies to the whole dataset, and not to each shard."""
        verdicts = []
        for rule in self.rules:
            broken, judged = findings.broken[rule.key], findings.judged[rule.key]
            failure = None
            if broken and (judged - broken) / judged < getattr(rule.expectation, "mostly", 1):
                failure = (
                    f"{rule.title} fails for {broken:,} of {counted(judged, 'row')}.\n"
                    "Fix the log, or change the expectation in checks.suite."
                )
            examples = findings.examples.get(rule.key, []) if failure else []
            verdicts.append((rule, Verdict("suite", rule.title, failure, examples)))
        return verdicts


@dataclass(frozen=True)
class SharedSuite:
    """This tells a task where to find the build's copy of the user's suite."""

    folder: Folder
    path: str
    origin: str

    def load(self) -> UserSuite:
        return UserSuite(self.folder.read(self.path), self.origin)


def _rule(gx: Any, key: str, entry: dict[str, Any], origin: str) -> Rule:
    """Load one expectation. Loading the suite as a whole would drop any that cannot be loaded, and only log that."""
    kind = entry["type"]
    try:
        given = {name: entry[name] for name in ("type", "kwargs", "severity") if name in entry}
        expectation = gx.expectations.expectation_configuration.ExpectationConfiguration(**given).to_domain_obj()
    except (gx.exceptions.GreatExpectationsError, ValueError) as error:
        raise InputError(
            f"{origin}: cannot load {excerpt(kind)}: {' '.join(str(error).split())}\n"
            "Use an expectation that comes with Great Expectations, with the arguments that it takes."
        ) from None
    bases = gx.expectations.expectation
    by_row = bases.ColumnMapExpectation | bases.ColumnPairMapExpectation | bases.MulticolumnMapExpectation
    if kind not in _OF_THE_SCHEMA and (kind in _ACROSS_ROWS or not isinstance(expectation, by_row)):
        raise InputError(
            f"{origin}: {kind} compares rows with each other, so it cannot be judged shard by shard.\n"
            "Remove it, or use one that judges each row alone, such as expect_column_values_to_be_between."
        )
    arguments = entry["kwargs"]
    if any(isinstance(value, dict) and "$PARAMETER" in value for value in arguments.values()):
        raise InputError(f"{origin}: {kind} takes a $PARAMETER.\nWrite the value in its place.")
    named = [arguments[name] for name in ("column", "column_A", "column_B") if name in arguments]
    return Rule(key, kind, [] if "table" in kind else [*named, *arguments.get("column_list", ())], expectation)


class ShardSuite:
    """This gathers the columns that the rules name from one shard, and then runs the rules on them.

    A name such as `state_features.NAME` stands for that one feature, which is null where it is absent.
    """

    def __init__(self, suite: UserSuite, fit: Fit) -> None:
        self._rules, self._parts = suite.rules, list[pa.Table]()
        self._places = {
            f"{column}.{name}": (column, place)
            for columns, features in (
                (("state_features", "next_state_features"), fit.state_features),
                (("action", "next_action"), fit.action_features),
            )
            for column in columns
            for place, name in enumerate(FeatureSpace(features or []).columns)
        }

    def add(self, group: pa.Table) -> None:
        self._schema, is_transitions = group.schema, "step_index" in group.column_names
        known = dict.fromkeys([*group.column_names, *(self._places if is_transitions else ())])
        named = {name for rule in self._rules if rule.kind not in _OF_THE_SCHEMA for name in rule.columns}
        if unknown := sorted(named - known.keys()):
            raise InputError(
                f'checks.suite names the column "{unknown[0]}", which the table lacks. It has: {listing(known, 40)}.\n'
                "Name a published column, or keep this one with columns.keep."
            )
        conditions = " ".join(str(getattr(rule.expectation, "row_condition", None) or "") for rule in self._rules)
        named |= {"mdp_id", *(["sequence_number"] if is_transitions else [])}
        self._parts.append(
            pa.table({name: self._column(group, name) for name in known if name in named or name in conditions})
        )

    def finish(self) -> Findings:
        table, findings = pa.concat_tables(self._parts), Findings()
        with great_expectations() as gx:
            source = gx.data_context.project_manager.get_current_project().data_sources.pandas_default
            for of_the_schema in (False, True):
                if rules := [rule for rule in self._rules if _needs_no_rows(rule, self._schema) == of_the_schema]:
                    batch = source.read_dataframe((self._schema.empty_table() if of_the_schema else table).to_pandas())
                    for rule in rules:
                        _count(rule, batch.validate(_as_stored(rule, table.schema)), table, findings)
        return findings

    def _column(self, group: pa.Table, name: str) -> pa.Array:
        if name in group.column_names:
            return group[name]
        column, place = self._places[name]
        vectors, presence = (group[each].combine_chunks() for each in (column, f"{column}_presence"))
        cells = np.arange(len(group)) * vectors.type.list_size + place
        return pa.array(to_numpy(vectors.flatten())[cells], mask=~to_numpy(take(presence.flatten(), cells)))


def _needs_no_rows(rule: Rule, schema: pa.Schema) -> bool:
    """Return whether a rule is judged on the schema, as it must be where nulls would change a type in pandas."""
    if rule.kind in _OF_THE_TYPE and rule.columns[0] in schema.names:
        kind = schema.field(rule.columns[0]).type
        return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind))
    return rule.kind in _OF_THE_SCHEMA


def _as_stored(rule: Rule, schema: pa.Schema) -> Any:
    """Return the expectation with its numbers rounded like a float32 column, so that a logged 0.1 is at most 0.1."""
    if rule.kind in _OF_THE_SCHEMA or any(schema.field(name).type != pa.float32() for name in rule.columns):
        return rule.expectation

    def rounded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(rounded, value))
        return float(np.float32(value)) if isinstance(value, int | float) and abs(value) < 3e38 else value

    named = (name for name in ("min_value", "max_value", "value_set") if hasattr(rule.expectation, name))
    return rule.expectation.copy(update={name: rounded(getattr(rule.expectation, name)) for name in named})


def _count(rule: Rule, outcome: Any, table: pa.Table, findings: Findings) -> None:
    if problem := problem_of(outcome):
        raise InputError(
            f"checks.suite: {rule.title} cannot be run: {problem}\n"
            "Correct the expectation, so that it suits the column's type."
        )
    result = outcome.result
    if result.get("unexpected_count") is None:  # it judged the column as a whole, as by its type
        findings.judged[rule.key] += len(table)
        observed = [f"found {excerpt(result['observed_value'], 200)}"] if "observed_value" in result else []
        findings.note(rule.key, 0 if outcome.success else len(table), observed)
        return
    findings.judged[rule.key] += result["element_count"] - (result.get("missing_count") or 0)
    rows = take(table, pa.array(result.get("partial_unexpected_index_list", [])[:MOST_EXAMPLES], pa.int64()))
    examples = [
        f"{name_row(row['mdp_id'], row.get('sequence_number'))}: "
        + ", ".join(f"{name} is {excerpt(row[name])}" for name in rule.columns)
        for row in rows.to_pylist()
    ]
    findings.note(rule.key, result["unexpected_count"], examples)
