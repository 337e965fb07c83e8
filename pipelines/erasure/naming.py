"""A naming says how the ids in a log relate to the episodes' ids. An erasure chooses one from the spec."""

import pyarrow as pa

from rlprep.pipelines.erasure.carried import CarriedRows
from rlprep.pipelines.erasure.censor import Censor
from rlprep.pipelines.erasure.files import Erased
from rlprep.pipelines.erasure.screen import ForgottenScreen
from rlprep.pipelines.erasure.seen import erase_seen
from rlprep.pipelines.erasure.streams import CarriedStreams, StreamScreen, StreamTarget, erase_seen_parts
from rlprep.pipelines.erasure.target import Target, strings
from rlprep.pipelines.kernels.stream_parts import streams_of
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import Shard
from rlprep.schemas.spec import Spec


class Naming:
    """Each episode has the id that it was logged with."""

    target: type[Target] = Target
    carried: type[CarriedRows] = CarriedRows
    screen: type[ForgottenScreen] = ForgottenScreen
    lone_reasons: tuple[str, ...] = ("unreadable",)  # a row that is quarantined for these belongs to no episode

    def readings(self, ids: pa.Array) -> tuple[pa.Array, ...]:
        """Return every id by which a user may name each of these episodes."""
        return (ids,)

    def with_streams(self, ids: set[str]) -> set[str]:
        return ids

    def count(self, ended: set[str], carried: set[str]) -> int:
        """Count the episodes among the ids of published or quarantined steps, and those of carried ones."""
        return len(ended | carried)

    def erase_seen(self, into: Publication, target: Target, censor: Censor, shard: Shard) -> Erased:
        return erase_seen(into, target, shard)


class StreamNaming(Naming):
    """A logged id names a stream, which has been cut into episodes."""

    target, carried, screen = StreamTarget, CarriedStreams, StreamScreen
    lone_reasons = ("unreadable", "late")

    def readings(self, ids: pa.Array) -> tuple[pa.Array, ...]:
        return ids, streams_of(ids)

    def with_streams(self, ids: set[str]) -> set[str]:
        return ids | set(streams_of(strings(ids)).to_pylist())

    def count(self, ended: set[str], carried: set[str]) -> int:
        return len(ended) + len(carried)

    def erase_seen(self, into: Publication, target: Target, censor: Censor, shard: Shard) -> Erased:
        return erase_seen_parts(into, target, censor, shard)


def naming_of(spec: Spec) -> Naming:
    return StreamNaming() if spec.episodes.cut.is_on else Naming()
