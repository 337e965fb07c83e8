"""This opens Delta tables. `deltalake` replays the log and decodes deletion vectors, and tasks read the files."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, listing, require
from rlprep.gcs import emulator
from rlprep.pipelines.sources.tables.columns import Column
from rlprep.pipelines.sources.tables.deletes import DeletedPositions
from rlprep.pipelines.sources.tables.rows import LiveRows
from rlprep.pipelines.sources.tables.snapshot import DataFile, Snapshot, location_of, reading_metadata
from rlprep.storage import resolve

# `deltalake` accepts some features that only its own scanner honours, so those that are honoured here are listed.
_READER_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType", "variantType-preview", "variantShredding", "variantShredding-preview",
}  # fmt: skip


class DeltaSnapshot(Snapshot):
    def __init__(self, root: str, version: int | None) -> None:
        deltalake = require("deltalake", "delta")
        self._root, self._name = root, f"the Delta table {root}"
        with reading_metadata(self._name, version):
            self._table = deltalake.DeltaTable(_uri(root), version, _storage_options(root))
            if unknown := set(self._table.protocol().reader_features or ()) - _READER_FEATURES:
                raise InputError(
                    f"{self._name} needs the reader feature {listing(sorted(unknown))}, which rlprep cannot honour.\n"
                    "Export its rows to Parquet, or pass it to rlprep.build as a Spark frame."
                )
            self.version = self._table.version()
            self.notices = [f"{self._name} is read at version {self.version}"]
            self._columns = self._readable_columns()
            actions = pa.table(self._table.get_add_actions())
            needed = [name for name in ("path", "partition", "deletion_vector") if name in actions.column_names]
            self.files = list(map(self._data_file, actions.select(needed).to_pylist()))

    def live_rows(self, files: Sequence[DataFile]) -> list[LiveRows]:
        counts = {
            file.path: vector["cardinality"]
            for file in files
            if (vector := file.entry.get("deletion_vector")) and vector["cardinality"]
        }
        with reading_metadata(self._name):
            deleted = self._deleted(counts) if counts else {}
        none = DeletedPositions()
        return [
            LiveRows(self._columns, file.entry.get("partition") or {}, deleted.get(file.path, none)) for file in files
        ]

    def _readable_columns(self) -> tuple[Column, ...]:
        schema, metadata = self._table.schema(), self._table.metadata()
        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        variants = [each["name"] for each in json.loads(schema.to_json())["fields"] if _has_variant(each["type"])]
        if variants:
            self.notices.append(f"columns of the type variant are not read from {self._name}: {listing(variants)}")
        return tuple(
            # The log's value counts for a partition column, even if the file holds one.
            Column(field.name, field.type) if field.name in metadata.partition_columns else _column(field, mode)
            for field in pa.schema(schema.to_arrow())
            if field.name not in variants
        )

    def _data_file(self, action: dict[str, Any]) -> DataFile:
        texts = {name: _folder_text(value) for name, value in (action.get("partition") or {}).items()}
        return DataFile(self._location(action["path"]), texts, action)

    def _location(self, uri: str) -> str:
        """Return where a data file lies. A shallow clone names the files of another table by their whole URIs."""
        is_whole = re.match(r"/|\w+:/", uri)
        return location_of(unquote(uri)) if is_whole else f"{self._root}/{unquote(uri)}"

    def _deleted(self, counts: dict[str, int]) -> dict[str, DeletedPositions]:
        own = location_of(unquote(self._table.table_uri)).rstrip("/") + "/"  # `root`, with links resolved
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
            for uri, is_kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                whole = location_of(unquote(uri))
                path = whole if whole in counts else f"{self._root}/{whole.removeprefix(own)}"
                positions = np.flatnonzero(~np.asarray(is_kept.values))
                if counts.get(path) == len(positions):
                    deleted[path] = DeletedPositions().adding(positions)
        if lacking := sorted(counts.keys() - deleted.keys()):
            raise ValueError(f"the deletion vector of {lacking[0]} does not hold as many rows as the log says")
        return deleted


def _column(field: pa.Field, mode: str) -> Column:
    kind, metadata = field.type, {} if mode == "none" else field.metadata or {}
    stored_as = (metadata.get(b"delta.columnMapping.physicalName", field.name.encode()).decode(),)
    number = metadata.get(b"delta.columnMapping.id") if mode == "id" else None
    children = []
    if pa.types.is_struct(kind):
        kind, children = "struct", list(kind)
    elif pa.types.is_map(kind):
        kind, children = "map", [field.type.key_field, field.type.item_field]
    elif kind.num_fields:
        kind, children = "list", [field.type.value_field]
    members = tuple(_column(child, mode) for child in children)
    return Column(field.name, kind, members, None if number is None else int(number), stored_as)


def _has_variant(kind: Any) -> bool:
    if not isinstance(kind, dict):
        return bool(kind == "variant")
    inner = [each["type"] for each in kind.get("fields", [])]
    return any(map(_has_variant, [*inner, *map(kind.get, ("elementType", "keyType", "valueType"))]))


def _folder_text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).removesuffix("+00:00")


def _uri(root: str) -> str:
    return quote(root, safe="/:=") if "://" in root else Path(root).as_uri()


def _storage_options(root: str) -> dict[str, str]:
    """Point `deltalake` where Arrow goes: to the bucket's region, and without TLS if the endpoint says so."""
    if root.startswith("s3://"):
        options = {"allow_http": "true", "aws_region": resolve(root)[0].region or "us-east-1"}
        has_keys = require("boto3", "delta").Session().get_credentials()  # with none, Arrow asks as the public does
        return options if has_keys else options | {"aws_skip_signature": "true"}
    if root.startswith("gs://") and (url := emulator()):
        return {"allow_http": "true", "google_base_url": url, "google_skip_signature": "true"}
    return {}
