"""This package writes a dataset's episodes in another tool's format."""

import os
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from pyarrow import fs

from rlprep.errors import InputError, RunError, listing
from rlprep.pipelines.exports.episodes import Export, Report
from rlprep.storage import Folder

# Each target has an `exporter` in `formats`, with `write` and `HOLDS_BYTES`, and `ONLY_METADATA` if it drops the rest.
TARGETS = ("imitation", "rlds", "minari")  # these take any observation, action and metadata
NARROW_TARGETS = ("d3rlpy", "rllib", "lerobot", "lerobot-v2.1")  # these refuse some
_EXPORTERS = {"lerobot-v2.1": "lerobot.exporter_v21"}


def export(
    dataset: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    to: str,
    observation: Sequence[str] = (),
    days: str | None = None,
) -> Report:
    """Export a dataset's episodes and report what was written. A local destination appears whole or not at all."""
    if to not in TARGETS + NARROW_TARGETS:
        raise InputError(f'cannot export to "{to}".\nChoose one of: {listing(TARGETS + NARROW_TARGETS)}.')
    module = _EXPORTERS.get(to, f"{to}.exporter")
    target, folder = import_module(f"rlprep.pipelines.formats.{module}"), Folder(destination)
    name, metadata = folder.location.rpartition("/")[2], getattr(target, "ONLY_METADATA", None)
    source = Export(Folder(dataset), name, observation, target.HOLDS_BYTES, days, metadata)
    if folder.info().is_file or folder.entries():
        raise InputError(f"{folder} is not empty.\nRemove it, or export to another folder.")
    try:
        beside = Path(folder.location).parent if folder.is_local else None
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rlprep-export-", dir=beside) as scratch:
            draft = Path(scratch, "export")
            draft.mkdir()
            target.write(source, draft)
            if folder.is_local:
                draft.replace(folder.location)
            else:
                fs.copy_files(str(draft), folder.path(), destination_filesystem=folder.filesystem)
    except OSError as error:
        raise RunError(f"cannot write {folder}: {error}.\nCheck its permissions and free space.") from None
    return source.report()
