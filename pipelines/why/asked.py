"""An id names an episode or, with `episodes.cut`, a whole stream or one of its parts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.errors import listing
from rlprep.pipelines.kernels.segments import Flags, is_valid, to_numpy
from rlprep.pipelines.kernels.stream_parts import stream_of, streams_of
from rlprep.pipelines.why.rows import Row
from rlprep.schemas.manifest import Manifest


@dataclass(frozen=True)
class Asked:
    text: str
    is_cut: bool
    columns: tuple[str, ...]  # that hold the id; none if it is a digest
    stepless: frozenset[str] = frozenset()  # the ids of rewards that have the key of one of its steps, and no step

    @classmethod
    def of(cls, text: str, manifest: Manifest) -> "Asked":
        is_cut = any(manifest.spec["episodes"].get("cut", {}).values())
        return cls(text.encode(errors="replace").decode(), is_cut, tuple(manifest.inferred.get("ids", ("mdp_id",))))

    @property
    def logged_ids(self) -> set[str]:
        """Return the ids whose rows are needed. Text such as a#3 may name a stream, or a part of the stream a."""
        return {self.text, self.stream_of(self.text)}

    def is_logged(self, ids: pa.Array) -> Flags:
        if pa.types.is_dictionary(ids.type):
            return np.append(self.is_logged(ids.dictionary), False)[to_numpy(ids.indices, -1)]
        found = [pc.equal(ids, each) for each in self.logged_ids]
        found += [pc.is_in(ids, pa.array(self.stepless, ids.type))] if self.stepless else []
        return np.logical_or.reduce([to_numpy(each, False) for each in found])

    def is_needed(self, ids: pa.Array) -> Flags:
        """Mark the rows that decide what became of the id. In a stream, one with no id spoils the episode around it."""
        return self.is_logged(ids) | ~is_valid(ids) if self.is_cut else self.is_logged(ids)

    def is_published(self, ids: pa.Array) -> Flags:
        """Mark the episodes that those rows can make."""
        if pa.types.is_dictionary(ids.type):
            return np.append(self.is_published(ids.dictionary), False)[to_numpy(ids.indices, -1)]
        return self.is_logged(streams_of(ids) if self.is_cut else ids)

    def stream_of(self, episode: str) -> str:
        return stream_of(episode) if self.is_cut else episode

    def episode_of(self, name: str) -> str:
        """Rows of a stream that belong to none of its episodes are gathered under the stream's id and a bare #."""
        return name.removesuffix("#") if self.is_cut else name

    def names(self, row: Row) -> bool:
        return self.text in (row.mdp_id, row.logged_id)

    @property
    def spelling(self) -> str:
        """Say what an id looks like in this dataset."""
        if not self.columns:
            return "The log has none, so an id is the digest in the dataset's mdp_id."
        joined = ' joined by "|"' * (len(self.columns) > 1)
        return f"It is the value of {listing(self.columns)}{joined}{', or that and #NUMBER' * self.is_cut}."
