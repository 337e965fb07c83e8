"""This module opens one split of one version of a dataset."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from rlprep.errors import InputError, listing, require
from rlprep.loader.actions import ActionForm, ActionOptions
from rlprep.loader.batch import Batch
from rlprep.loader.batches import Batches, TableRows
from rlprep.loader.days import Days, choose_days
from rlprep.loader.episodes import Episodes
from rlprep.loader.order import Order, OrderOptions, draw
from rlprep.loader.stored import StoredSplit
from rlprep.schemas.manifest import Manifest, read_manifest
from rlprep.storage import Folder

if TYPE_CHECKING:
    from rlprep.loader.torch_dataset import TorchDataset
    from rlprep.transform import FeatureTransform


class BatchOptions(OrderOptions, ActionOptions, total=False):
    """These are the options of `Dataset.batches`, which docs/loader.md describes."""

    columns: Sequence[str] | None
    limit: int | None
    days: Days | None


def load(
    path: str | os.PathLike[str], split: str = "train", *, version: int | None = None, days: Days | None = None
) -> "Dataset":
    """Open the newest version, or the one given. Later builds do not change what this reads."""
    folder = Folder(path)
    manifest = read_manifest(folder, version)
    if split not in manifest.splits:
        raise InputError(f"{folder} has no split {split!r}.\nChoose among: {listing(manifest.splits)}.")
    built = [run.day for run in manifest.runs]
    return Dataset(folder, manifest, split, built if days is None else choose_days(days, built))


class Dataset:
    """A dataset gives one split's transitions and episodes. `rlprep.load` opens it."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str, days: list[str | None]) -> None:
        self._stored, self._manifest = StoredSplit(folder, manifest, split, days), manifest

    def __repr__(self) -> str:
        return f"<{self._stored.folder}, version {self.version}, split {self._stored.split}: {len(self):,} transitions>"

    def __len__(self) -> int:
        """Return the number of transitions, whichever tables were written."""
        return len(self._stored)

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def features(self) -> list[str]:
        """Return the names of the columns of `state_features`."""
        return list(self._manifest.features)

    @property
    def actions(self) -> list[str]:
        """Return the discrete actions in id order, or the names of the columns of a feature action."""
        return list(self._manifest.actions)

    @cached_property
    def transform(self) -> "FeatureTransform":
        """Return the transform that made this version's `state_features`. DIR/features.json has the newest one."""
        from rlprep.transform import FeatureTransform

        return FeatureTransform.load(self._stored.folder.locate(self._manifest.transform))

    def batches(self, batch_size: int, **options: Unpack[BatchOptions]) -> Batches:
        """Iterate over the transitions, each once per epoch across all ranks, in an order fixed by `seed` and `epoch`.

        The order follows shuffle=True, seed=0, epoch=0, repeat=1, rank=0, world_size=1, drop_last=False and even=False.
        `columns`, `limit` and `days` select what is read. `one_hot_action`, `candidates`, `width`, `next_pairs`
        and `slate_size` shape the actions.
        """
        return Batches(*self._plan(batch_size, dict(options)))

    def torch(self, batch_size: int, **options: Unpack[BatchOptions]) -> "TorchDataset":
        """Return `batches` as tensors, for `DataLoader(batch_size=None)`. The rank defaults to this process's own."""
        require("torch", "torch")
        from rlprep.loader.torch_dataset import TorchDataset

        return TorchDataset(*self._plan(batch_size, dict(options)), given=options.keys())

    def sample(
        self, n: int, seed: int | None = None, *, columns: Sequence[str] | None = None, **form: Unpack[ActionOptions]
    ) -> Batch:
        """Return one batch of `n` transitions, drawn with replacement."""
        table = self._stored.table("transitions")
        names = table.names(columns)
        present = ActionForm.choose(table.schema, self._manifest, names, **form)
        return present(table.take(draw(n, seed, len(table)), names))

    def episodes(self, *, limit: int | None = None, days: Days | None = None, trust: bool = False) -> Episodes:
        """Return the episodes. With `trust`, infos are restored in full, which runs whatever code they name."""
        return Episodes(self._stored.table("episodes", days, limit), self._manifest, trust)

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all transitions into an Arrow table, in stored order."""
        return self._stored.table("transitions").to_arrow(columns)

    def to_hf(self, columns: Sequence[str] | None = None) -> Any:
        """Read all transitions into a Hugging Face `Dataset` in memory, in stored order."""
        return self._stored.table("transitions").to_hf(columns)

    def to_pandas(self, columns: Sequence[str] | None = None) -> Any:
        """Read all transitions into a data frame, in stored order. A cell holds a vector or an image as an array."""
        from rlprep.loader.for_pandas import to_pandas

        return to_pandas(self.to_arrow(columns))

    def to_d3rlpy(self, observation: Sequence[str] | None = None) -> Any:
        """Read all transitions into a d3rlpy `ReplayBuffer`. `observation` picks columns, or dotted parts of them."""
        from rlprep.loader.replay import replay_buffer

        return replay_buffer(self._stored, observation)

    def to_tensordict(self, columns: Sequence[str] | None = None, **form: Unpack[ActionOptions]) -> Any:
        """Read all transitions into a TensorDict in TorchRL's layout, episode by episode."""
        from rlprep.loader.replay import tensordict

        return tensordict(self._stored, columns, form)

    def _plan(self, batch_size: int, options: dict[str, Any]) -> tuple[TableRows, Order]:
        if unknown := sorted(options.keys() - BatchOptions.__optional_keys__):
            known = listing(sorted(BatchOptions.__optional_keys__))
            raise TypeError(f"there is no option {unknown[0]!r}.\nChoose among: {known}.")
        order = Order(batch_size, **{key: options[key] for key in options.keys() & OrderOptions.__optional_keys__})
        table = self._stored.table("transitions", options.get("days"), options.get("limit"))
        names = table.names(options.get("columns"))
        form = {key: options[key] for key in options.keys() & ActionOptions.__optional_keys__}
        return TableRows(table, names, ActionForm.choose(table.schema, self._manifest, names, **form)), order


def stored_of(data: Dataset) -> StoredSplit:
    """Give other parts of rlprep a dataset's tables and manifest, which are no part of its public interface."""
    return data._stored
