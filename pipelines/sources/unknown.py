"""This deals with files whose names give no format: it looks into them, or says what they are and what to do."""

import re
from collections.abc import Iterable
from contextlib import suppress

from rlprep.errors import InputError, listing
from rlprep.pipelines.sources.base import File
from rlprep.pipelines.sources.json_lines import JsonSplit
from rlprep.pipelines.sources.lines import extension_of
from rlprep.pipelines.sources.locations import ask_each
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_NAMED_ARRAYS = 'np.savez("log.npz", obs=obs, action=action, reward=reward, done=done)'
# By extensions: what such a file is, and the way to a log that can be read.
_ADVICE = {
    ".npy": ("holds one array with no name", f"Save the arrays together, as in {_NAMED_ARRAYS}."),
    ".pkl .pickle .joblib .dill": (
        "is a pickle, which could run code if it were read",
        "If you trust it, load it in Python and pass the rows to rlprep.build(spec, data=rows).",
    ),
    ".pt .pth .ckpt": (
        "is a PyTorch pickle, which could run code if it were read",
        f"If you trust it, load it and save its tensors with {_NAMED_ARRAYS}.",
    ),
    ".safetensors .mat .zarr .nc": ("holds arrays in a format that is not read", f"Save them with {_NAMED_ARRAYS}."),
    ".xlsx .xls .xlsm .xlsb .ods .numbers": ("is a spreadsheet", "Save the sheet as CSV in UTF-8."),
    ".avro": (
        "is Avro, which is not read",
        'Write it as Parquet, or pass spark.read.format("avro").load(path) to rlprep.build as data.',
    ),
    ".orc": (
        "is ORC, which is not read",
        "Write it as Parquet, or pass pyarrow.orc.read_table(path) to rlprep.build as data.",
    ),
    ".feather .arrow .ipc": (
        "is an Arrow file, which is not read",
        "Write it as Parquet, or pass its Arrow table to rlprep.build as data.",
    ),
    ".db .sqlite .sqlite3 .duckdb": ("is a database", "Export the table of steps as Parquet or CSV."),
    ".zip .tar .tgz .7z .rar": ("is an archive", "Unpack it, and give the folder."),
    ".xz .lzma .lz4 .snappy .lzo .br .deflate": (
        "is compressed with a codec that is not read",
        "Unpack it, or compress it as .gz, .bz2 or .zst.",
    ),
    ".tfrecord .tfrecords": (
        "is TFRecord, which is read only as part of an RLDS dataset",
        "Give the folder that holds its shards, features.json and dataset_info.json.",
    ),
    ".yaml .yml .toml": ("looks like a spec", "Give it without --input, as in: rlprep build spec.yaml"),
}


def formats_by_content(files: list[File], spec: Spec) -> dict[File, str]:
    """Return `parquet` or `jsonl` for each file that has no extension and begins as one of those, and else ""."""
    unnamed = {file.path: file for file in files if file.size and not extension_of(file.path)}

    def look(path: str) -> str:
        with open_file(path) as file:
            start = file.read(64)
        if start.startswith(b"PAR1") or _JSON.match(start):
            return "parquet" if start.startswith(b"PAR1") else "jsonl"
        log = JsonSplit(path, unnamed[path].size, spec)
        if log.codec:  # its errors stand, since a damaged part of a log must not be passed over
            return "jsonl" if _JSON.match(log.head()) else ""
        with suppress(InputError):
            return "jsonl" if _JSON.match(log.head()) else ""
        return ""

    return dict.fromkeys(files, "") | dict(zip(unnamed.values(), ask_each(look, list(unnamed)), strict=True))


def no_log_among(paths: list[str], chosen: str, formats: Iterable[str]) -> InputError:
    """Return the error for an input of which no file can be read."""
    found = f"found no log in {'a known' if chosen == 'auto' else f'the {chosen}'} format, only {listing(paths, 5)}."
    if chosen != "auto":
        return InputError(f"{found}\nGive the folder that holds the whole {chosen} dataset, or remove input.format.")
    for extensions, (cause, remedy) in _ADVICE.items():
        if path := next((each for each in paths if extension_of(each) in extensions.split()), None):
            return InputError(f"{found} {path.rpartition('/')[2]} {cause}.\n{remedy}")
    return InputError(f"{found}\nIf these are logs, name their format in input.format: {listing(formats)}.")
