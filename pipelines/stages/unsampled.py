"""A key that the sample of a JSON log lacks may still come, or may be misspelled. Only the whole build can tell."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rlprep.errors import InputError
from rlprep.pipelines.decode.columns import Columns
from rlprep.pipelines.decode.paths import Path


@dataclass(frozen=True)
class Unsampled:
    paths: dict[Path, str] = field(default_factory=dict)  # each with the spec's key that reads it
    fields: frozenset[Path] = frozenset()  # those whose column the sample has

    def __or__(self, other: "Unsampled") -> "Unsampled":
        return Unsampled(other.paths | self.paths, self.fields | other.fields)

    def met_in(self, logged: Columns, derived: Columns) -> dict[str, int]:
        """Return `counts` for one chunk, given its columns before and after deriving."""
        return self.counts(path for path in self.paths if path.find(derived if path in self.fields else logged))

    def counts(self, met: Iterable[Path]) -> dict[str, int]:
        """Return the counts for `Stats.prepared`, which say that there were rows, and which of the paths they have."""
        ran = {f"{key} ran": 1 for key in self.paths.values()}
        return ran | {f"{self.paths[path]} met {path}": 1 for path in met if path in self.paths}

    def notices(self, counts: Counter[str], is_dated: bool) -> list[str]:
        """Refuse a column that no row has. A single day may lack one, and so may a field, so these get a notice."""
        notices = []
        for path, key in self.paths.items():
            if counts[f"{key} ran"] and not counts[f"{key} met {path}"]:
                if not is_dated and path not in self.fields:
                    raise InputError(
                        f'{key} reads "{path.dotted}", and no row has such a column.\n'
                        "Correct the name. A string goes in single quotes."
                    )
                notices.append(f'{key} reads "{path.dotted}", which no row has, so it is null')
        return notices
