"""This opens .npz and HDF5 files of no known layout as plain logs. Their reader is imported only if there are some."""

from functools import partial
from importlib import import_module

from rlprep.errors import InputError
from rlprep.pipelines.sources.base import File, InputSplit
from rlprep.schemas.spec import Spec

_READER = "rlprep.pipelines.formats.arrays.reader"


class EnvAxisError(InputError):
    """The arrays look like [steps, environments, ...], and the spec does not say whether they are."""


def _input_splits(format_name: str, file: File, spec: Spec) -> list[InputSplit]:
    return import_module(_READER).input_splits(format_name, file, spec)


ARRAY_READERS = {
    "npz": (partial(_input_splits, "npz"), (".npz",)),
    "hdf5": (partial(_input_splits, "hdf5"), (".hdf5", ".h5", ".hdf")),
}


def without_strays(formats: dict[File, str], spec: Spec) -> dict[File, str]:
    """Take the format from files of arrays, such as a model's weights, that lie among other logs and hold no steps."""
    if all(name in ("", *ARRAY_READERS) for name in formats.values()):
        return formats
    return {
        file: "" if name in ARRAY_READERS and not import_module(_READER).has_steps(name, file, spec) else name
        for file, name in formats.items()
    }
