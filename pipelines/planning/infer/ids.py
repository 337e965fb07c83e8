"""This checks the columns of `features.ids`."""

from rlprep.pipelines.planning.infer.evidence import Evidence
from rlprep.schemas.spec import listed


def id_lengths(log: Evidence) -> dict[str, int]:
    """Return how many entries are stored of each id column."""
    ids = log.spec.features.ids
    log.require("features.ids", ids)
    for name in ids:
        if not log.has(f"next_{name}") and any(map(log.has, listed(log.spec.columns.next_state_features))):
            log.notices.append(
                f'there is no column "next_{name}", so next_{name}_ids is 0 wherever no row follows; '
                f"if the id stays the same, add it with input.derive: {{next_{name}: {name}}}"
            )
    return {name: options.length for name, options in ids.items()}
