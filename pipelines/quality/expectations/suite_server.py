"""This program runs rlprep's own suite for `SuiteProcess`. It answers each line of measures with a line of results."""

import json
import sys
from typing import Any

from rlprep.pipelines.quality.expectations.light_import import skip_unused_parts
from rlprep.pipelines.quality.expectations.suite_process import ANSWER, IMPORT_EVERYTHING
from rlprep.pipelines.quality.expectations.validation import great_expectations, problem_of
from rlprep.schemas.suite import Measure, expectation_suite

_TRIAL = {
    Measure("schema", "within", "sum", 1, 1, 1): True,
    Measure("schema", "too low", "min", -1, 0, None): False,
    Measure("schema", "too high", "max", 2, None, 1): False,
}


def _passes(batches: Any, measures: list[Measure]) -> list[bool]:
    """Run the suite on a table of one row, which has a column for each measure."""
    import pandas as pd

    batch = batches.get_batch({"dataframe": pd.DataFrame([{each.name: each.value for each in measures}])})
    results = batch.validate(expectation_suite(measures)).results
    if problem := next(filter(None, map(problem_of, results)), None):
        raise RuntimeError(problem)
    passed = {each.expectation_config.kwargs["column"] for each in results if each.success}
    return [each.name in passed for each in measures]


def main() -> None:
    if IMPORT_EVERYTHING not in sys.argv:
        skip_unused_parts()
    with great_expectations() as gx:
        source = gx.data_context.project_manager.get_current_project().data_sources.pandas_default
        batches = source.add_dataframe_asset("measures").add_batch_definition_whole_dataframe("all")
        if _passes(batches, list(_TRIAL)) != list(_TRIAL.values()):
            raise RuntimeError("the suite misjudges known values")
        for line in sys.stdin:
            print(ANSWER, json.dumps(_passes(batches, [Measure(*each) for each in json.loads(line)])), flush=True)


if __name__ == "__main__":
    main()
