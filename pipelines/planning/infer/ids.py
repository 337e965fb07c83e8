"""This checks the columns of `features.ids`."""

from rlprep.pipelines.planning.infer.evidence import Evidence


def id_lengths(log: Evidence) -> dict[str, int]:
    """Return how many entries are stored of each id column."""
    ids = log.spec.features.ids
    log.require("features.ids", ids)
    for name in ids if log.spec.episodes.joined or log.has_values(log.spec.columns.next_state_features or "") else ():
        if log.sample.parts and not log.has(f"next_{name}"):
            log.notices.append(
                f'there is no column "next_{name}", so next_{name}_ids is 0 wherever no row follows; '
                f"if the id stays the same, add it with input.derive: {{next_{name}: {name}}}"
            )
    return {name: options.length for name, options in ids.items()}
