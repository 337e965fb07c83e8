"""This reads actions that are logged by name or by number, as discrete and open ones are."""

import pyarrow as pa
import pyarrow.compute as pc

from rlprep.pipelines.actions.base import AS_LIST
from rlprep.pipelines.decode import scalars
from rlprep.pipelines.decode.columns import CellError, Column
from rlprep.pipelines.decode.labels import Labels
from rlprep.pipelines.kernels.segments import is_valid, plain, to_numpy

# How tools write a null among integers. "none" is more likely an action.
NO_ACTION = ("NA", "N/A", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N")


def action_names(values: Column, name: str, untyped: bool, are_integers: bool) -> pa.Array:
    names = scalars.texts(values, name, untyped)
    return scalars.nulled(names, to_numpy(pc.is_in(names, pa.array(NO_ACTION)))) if untyped and are_integers else names


def possible_names(items: Column, name: str) -> pa.Array:
    names = scalars.texts(items, name)
    if names.null_count:
        raise CellError(int(is_valid(names).argmin()), f'"{name}" lists an empty action.\n{AS_LIST}')
    return names


def possible_labels(items: Column, name: str) -> Labels:
    """Label the items of lists of possible actions. Integers and encoded strings are not spelled out one by one."""
    if isinstance(items, list):
        return Labels.of(possible_names(items, name))
    is_direct = pa.types.is_integer(items.type) or items.type == pa.dictionary(pa.int32(), pa.string())
    if is_direct and not items.null_count and "" not in (labels := Labels.of(items)).names:
        return labels
    return Labels.of(possible_names(plain(items), name))
