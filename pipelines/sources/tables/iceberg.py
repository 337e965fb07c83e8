"""This opens Iceberg tables. `pyiceberg` decodes the metadata and the manifests, and tasks read the files."""

import gzip
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry, read_manifest_list
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform, VoidTransform
from pyiceberg.types import ListType, MapType, NestedField, StructType

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.parquet import open_parquet
from rlprep.pipelines.sources.tables.columns import Column
from rlprep.pipelines.sources.tables.deletes import DeletedPositions, EqualityDeletes
from rlprep.pipelines.sources.tables.rows import LiveRows
from rlprep.pipelines.sources.tables.snapshot import DataFile, Snapshot, location_of, reading_metadata
from rlprep.storage import open_file, resolve

_PLAIN_TYPES = {"large_string": pa.string(), "large_binary": pa.binary(), "extension<arrow.uuid>": pa.string()}


class _Files(PyArrowFileIO):
    """This opens files as the rest of rlprep does. A table's own properties could name any code to open them with."""

    def __init__(self, root: str, written_at: str) -> None:
        super().__init__()
        self._root, self._written_at = root, location_of(written_at).rstrip("/")

    def locate(self, uri: str) -> str:
        """Return where a file lies now, since the paths in a copied table's metadata still lead to the original."""
        path = location_of(uri)
        return self._root + path[len(self._written_at) :] if path.startswith(f"{self._written_at}/") else path

    def new_input(self, location: str) -> PyArrowFile:
        filesystem, path = resolve(self.locate(location))
        return PyArrowFile(self.locate(location), path, filesystem)


class IcebergSnapshot(Snapshot):
    def __init__(self, root: str, metadata_file: str, version: int | None, notices: list[str]) -> None:
        self._name = f"the Iceberg table {root}"
        with reading_metadata(self._name):
            with open_file(metadata_file) as file:
                data = file.read()
            text = gzip.decompress(data) if ".gz" in metadata_file.rpartition("/")[2] else data
            self._metadata = metadata = TableMetadataUtil.parse_raw(text.decode())
            self._io, self._specs = _Files(root, metadata.location), metadata.specs()
            snapshot = metadata.current_snapshot() if version is None else metadata.snapshot_by_id(version)
            if snapshot is None and version is not None:
                raise InputError(
                    f"{self._name} has no snapshot {version}.\nSet input.version to one of its snapshots' ids, "
                    f"the newest first: {listing((each.snapshot_id for each in reversed(metadata.snapshots)), 5)}."
                )
            # An old snapshot is read under the names that it was written with, as Spark reads it.
            schema_id = snapshot.schema_id if snapshot and version is not None else None
            self._schema = next((each for each in metadata.schemas if each.schema_id == schema_id), metadata.schema())
            self._names = dict(_mapped_names(metadata.name_mapping() or []))
            self._columns = tuple(map(self._column, self._schema.fields))
            manifests = read_manifest_list(self._io.new_input(snapshot.manifest_list)) if snapshot else []
            entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(self._io)]
            self.files = [self._data_file(each) for each in entries if each.data_file.content == DataFileContent.DATA]
        self._deletes = [each for each in entries if each.data_file.content != DataFileContent.DATA]
        self.version = snapshot.snapshot_id if snapshot else None
        self.notices = [*notices, *([f"{self._name} is read at snapshot {self.version}"] if snapshot else [])]

    def live_rows(self, files: Sequence[DataFile]) -> list[LiveRows]:
        entries: list[ManifestEntry] = [file.entry for file in files]
        scopes = {None, *map(self._scope, entries)}
        deletes = [each for each in self._deletes if self._scope(each) in scopes]
        for entry in (*entries, *deletes):
            self._check_readable(entry)
        keyed = defaultdict(list)
        for entry in deletes:
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                keyed[self._scope(entry)].append(entry)
        with reading_metadata(self._name):
            deleted = self._deleted_positions(entries, deletes)
            return [
                LiveRows(
                    self._columns,
                    self._identity_values(entry),
                    deleted[entry.data_file.file_path],
                    self._deleted_keys(entry, [each for scope in {None, self._scope(entry)} for each in keyed[scope]]),
                )
                for entry in entries
            ]

    def _column(self, field: NestedField) -> Column:
        kind: Any = field.field_type
        children: Sequence[NestedField] = ()
        if isinstance(kind, StructType):
            kind, children = "struct", kind.fields
        elif isinstance(kind, ListType):
            kind, children = "list", [kind.element_field]
        elif isinstance(kind, MapType):
            kind, children = "map", [kind.key_field, kind.value_field]
        else:
            arrow = schema_to_pyarrow(kind)
            kind = _PLAIN_TYPES.get(str(arrow), arrow)
        members, names = tuple(map(self._column, children)), self._names.get(field.field_id, ())
        return Column(field.name, kind, members, field.field_id, names, _plain(field.initial_default, kind))

    def _partition(self, entry: ManifestEntry) -> Iterator[tuple[Any, Any]]:
        """Yield each field of a file's partition spec with its value."""
        file = entry.data_file
        return ((field, file.partition[place]) for place, field in enumerate(self._specs[file.spec_id].fields))

    def _data_file(self, entry: ManifestEntry) -> DataFile:
        texts = {}
        for field, value in self._partition(entry):
            if not isinstance(field.transform, VoidTransform):
                kind = self._schema_with(field.source_id).find_type(field.source_id)
                texts[field.name] = "" if value is None else field.transform.to_human_string(kind, value)
        return DataFile(self._io.locate(entry.data_file.file_path), texts, entry)

    def _identity_values(self, entry: ManifestEntry) -> dict[str, Any]:
        """Return a file's partition values by column, since files taken over from Hive lack those columns."""
        columns = {column.field_id: column for column in self._columns}
        return {
            column.name: pa.scalar(_plain(value, column.kind), column.type).as_py()
            for field, value in self._partition(entry)
            if isinstance(field.transform, IdentityTransform) and (column := columns.get(field.source_id))
        }

    def _scope(self, entry: ManifestEntry) -> str | None:
        """Return the partition within which a file of deletes applies, or None if it applies everywhere."""
        spec_id = entry.data_file.spec_id
        if self._specs[spec_id].is_unpartitioned():
            return None
        return repr((spec_id, [value for _, value in self._partition(entry)]))

    def _schema_with(self, field_id: int) -> Any:
        """Return a schema that has this field, since a partition or a delete may use a dropped column."""
        return next(
            each for each in (self._schema, *reversed(self._metadata.schemas)) if each.find_column_name(field_id)
        )

    def _check_readable(self, entry: ManifestEntry) -> None:
        file = entry.data_file
        if file.key_metadata or file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise InputError(
                f"{self._name} has {'encrypted' if file.key_metadata else file.file_format.name} files, such as "
                f"{file.file_path}, and rlprep reads plain Parquet ones.\n"
                "Rewrite them, or pass the table to rlprep.build as a Spark frame."
            )

    def _deleted_positions(
        self, entries: list[ManifestEntry], deletes: list[ManifestEntry]
    ) -> dict[str, DeletedPositions]:
        written = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries}
        deleted = dict.fromkeys(written, DeletedPositions())
        # One Puffin file has an entry for each vector in it. A vector that was replaced is a subset of its successor.
        files = {
            each.data_file.file_path: each
            for each in sorted(deletes, key=lambda each: each.sequence_number or 0)
            if each.data_file.content == DataFileContent.POSITION_DELETES
        }
        for uri, entry in files.items():
            read = _vectors if entry.data_file.file_format == FileFormat.PUFFIN else _positions
            for target, positions in read(self._io.locate(uri)):
                if target in written and written[target] <= (entry.sequence_number or 0):
                    deleted[target] = deleted[target].adding(positions)
        return deleted

    def _deleted_keys(self, entry: ManifestEntry, deletes: list[ManifestEntry]) -> tuple[EqualityDeletes, ...]:
        paths = defaultdict(list)
        for each in deletes:
            if (each.sequence_number or 0) > (entry.sequence_number or 0):
                paths[tuple(each.data_file.equality_ids or ())].append(self._io.locate(each.data_file.file_path))
        return tuple(EqualityDeletes(tuple(map(self._key, ids)), tuple(sorted(paths[ids]))) for ids in sorted(paths))

    def _key(self, field_id: int) -> Column:
        found = (_only(self._column(field), field_id) for field in self._schema_with(field_id).fields)
        return next(filter(None, found))


def _only(column: Column, field_id: int) -> Column | None:
    """Prune a column to the path that leads to one field, or return None if the field is not in it."""
    if column.field_id == field_id:
        return column
    child = next(filter(None, (_only(child, field_id) for child in column.children)), None)
    return child and replace(column, children=(child,))


def _mapped_names(fields: Any) -> Iterator[tuple[int, tuple[str, ...]]]:
    for field in fields:
        yield field.field_id, tuple(field.names)
        yield from _mapped_names(field.fields)


def _plain(value: Any, kind: Any) -> Any:
    """Return a UUID as text, whether it comes as an object or as bytes, and any other value as it is."""
    if isinstance(value, bytes) and kind == pa.string():
        value = UUID(bytes=value)
    return str(value) if isinstance(value, UUID) else value


def _positions(path: str) -> Iterator[tuple[str, NDArray[np.int64]]]:
    with open_parquet(path) as parquet:
        for batch in parquet.iter_batches(1 << 18, columns=["file_path", "pos"]):
            targets = pc.dictionary_encode(batch["file_path"])
            numbers, positions = np.asarray(targets.indices), np.asarray(batch["pos"])
            for number, target in enumerate(targets.dictionary.to_pylist()):
                yield target, positions[numbers == number]


def _vectors(path: str) -> Iterator[tuple[str, NDArray[np.int64]]]:
    with open_file(path) as file:
        puffin = PuffinFile(file.read())
    for vector in deletion_vectors_from_puffin_file(puffin):
        yield vector.referenced_data_file, np.asarray(vector.to_vector(), np.int64)
