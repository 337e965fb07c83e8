"""This module opens the tables of one split, on the chosen days of one version."""

from rlprep.loader.days import Days, choose_days
from rlprep.loader.order import whole_number
from rlprep.loader.table import Table
from rlprep.schemas.images import has_encoded_images
from rlprep.schemas.manifest import Manifest, Run, require_table
from rlprep.schemas.tables import FOR_REBUILDS, decode_schema
from rlprep.storage import Folder


class StoredSplit:
    def __init__(self, folder: Folder, manifest: Manifest, split: str, days: list[str | None]) -> None:
        self.folder, self.manifest, self.split, self.days = folder, manifest, split, days
        self._tables: dict[tuple[str, frozenset[str | None]], Table] = {}

    def __len__(self) -> int:
        """Return the number of transitions, whichever tables were written."""
        return sum(run.transitions.get(self.split, 0) for run in self.runs)

    @property
    def runs(self) -> list[Run]:
        return [run for run in self.manifest.runs if run.day in self.days]

    def has(self, table: str) -> bool:
        """Tell whether each of the days was built with this table."""
        return table in self.manifest.schemas and set(self.manifest.days_without(table)).isdisjoint(self.days)

    def table(self, name: str, days: Days | None = None, limit: int | None = None) -> Table:
        chosen = frozenset(self.days if days is None else choose_days(days, self.days))
        require_table(self.folder, self.manifest, name, chosen)
        if (name, chosen) not in self._tables:
            shards = [shard for shard in self.manifest.shards_of(name, self.split) if shard.day in chosen]
            schema = decode_schema(self.manifest.schemas[name])
            schema = schema.remove(schema.names.index(FOR_REBUILDS)) if FOR_REBUILDS in schema.names else schema
            # Only the latest choice of days is kept, since each may hold its rows in memory.
            self._tables = {key: table for key, table in self._tables.items() if key[0] != name}
            self._tables[name, chosen] = Table.open(self.folder, self.manifest.version, schema, shards)
            if has_encoded_images(self.manifest):
                from rlprep.loader.images import with_images

                holders = [shard for shard in self.manifest.shards_of("episodes", self.split) if shard.day in chosen]
                self._tables[name, chosen] = with_images(self._tables[name, chosen], holders)
        table = self._tables[name, chosen]
        return table if limit is None else table.sliced(slice(whole_number("limit", limit, 0)))
