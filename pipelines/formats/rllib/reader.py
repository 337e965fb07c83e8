"""This tells RLlib's three forms apart, and says what their columns imply for the spec."""

from typing import Any

import pyarrow as pa

from rlprep.pipelines.formats.rllib.batches import BatchSplit, holds_batches
from rlprep.pipelines.formats.rllib.episodes import EpisodesSplit, holds_episodes
from rlprep.pipelines.formats.rllib.tabular import TabularSplit, holds_steps, numbered
from rlprep.pipelines.sources.base import InputSplit, Source
from rlprep.pipelines.sources.json_lines import JsonSplit
from rlprep.pipelines.sources.locations import ask_each
from rlprep.pipelines.sources.named import first_splits, recast, with_splits
from rlprep.pipelines.sources.parquet import ParquetSplit, open_parquet
from rlprep.schemas.limits import MAX_FEATURES
from rlprep.schemas.spec import Spec


def recognizes(file: InputSplit) -> bool:
    return _form_of(file) is not None


def open_source(source: Source, spec: Spec) -> Source:
    """Read the files that RLlib wrote. A trial's folder holds others too, such as params.json."""
    files = {each.path: each for each in (*first_splits(source, JsonSplit), *first_splits(source, ParquetSplit))}
    forms = dict(zip(files, ask_each(lambda path: _form_of(files[path]), list(files)), strict=True))
    own = [recast(each, form) for each in source.input_splits if (form := forms.get(each.path))]
    tabular = [each for each in own if isinstance(each, TabularSplit)]
    own = [each for each in own if not isinstance(each, TabularSplit)]
    own += numbered(tabular, (each.step_counts() for each in tabular))
    return with_splits(source, "rllib", own, {"columns": _implied_columns(own, spec)})


def _form_of(file: InputSplit) -> type[InputSplit] | None:
    if isinstance(file, JsonSplit):
        return BatchSplit if holds_batches(file) else None
    assert isinstance(file, ParquetSplit)
    with open_parquet(file.path) as parquet:
        schema = parquet.schema_arrow
    return TabularSplit if holds_steps(schema) else EpisodesSplit if holds_episodes(file, schema) else None


def _implied_columns(input_splits: list[InputSplit], spec: Spec) -> dict[str, Any]:
    chunks = (chunk for each in input_splits for chunk in each.chunks(lambda _: False))
    kind = next((chunk.rows["observation"].type for chunk in chunks if isinstance(chunk.rows, pa.Table)), pa.null())
    columns: dict[str, Any] = {"observations": ["observation"]}
    state = spec.columns.state_features
    if "state_features" not in spec.columns.model_fields_set:
        state = columns["state_features"] = "observation" if _is_flat(kind) else None
    names = [state] if isinstance(state, str) else state or []
    if names and all(name.partition(".")[0] == "observation" for name in names):
        columns["next_state_features"] = (
            f"next_{state}" if isinstance(state, str) else [f"next_{each}" for each in names]
        )
    return columns


def _is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_fixed_size_list(kind) and kind.list_size <= MAX_FEATURES:
        kind = kind.value_type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))
