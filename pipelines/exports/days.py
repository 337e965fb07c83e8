"""An export takes all days of a dataset, or some. Those must have the episodes table."""

from dataclasses import replace

from rlprep.errors import InputError
from rlprep.loader.days import Days, choose_days
from rlprep.schemas.manifest import Manifest, day_span, read_manifest, require_table
from rlprep.storage import Folder


def exported_manifest(folder: Folder, days: Days | None) -> Manifest:
    """Return the newest manifest, with only the shards of these days."""
    manifest = read_manifest(folder)
    built = [run.day for run in manifest.runs]
    chosen = built if days is None else choose_days(days, built)
    try:
        require_table(folder, manifest, "episodes", chosen)
    except InputError as error:
        lacking = max(manifest.days_without("episodes"), default="")
        later = [day for day in built if day and day > lacking]
        if not any(shard.day in later for shard in manifest.shards_of("episodes")):
            raise
        raise InputError(f"{error}\nOr export only the days after those, with: --date {day_span(later)}") from None
    manifest = replace(manifest, shards=[shard for shard in manifest.shards if shard.day in chosen])
    if days is not None and not manifest.shards_of("episodes"):
        raise InputError(f"{folder} published no episode on those days.\nChoose others with --date.")
    return manifest
