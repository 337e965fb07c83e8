"""This module names the published tables, their reserved columns and the reasons for quarantine."""

import base64
from collections.abc import Iterable

import pyarrow as pa

TABLES = ("transitions", "episodes")

# In the order in which they are tried: an episode is quarantined for the first that any of its rows has.
REASONS = (
    "conflict",
    "bad_reward",
    "bad_probability",
    "bad_discount",
    "bad_feature",
    "missing_action",
    "unknown_action",
    "action_not_possible",
    "step_after_end",
    "unreadable",
    "late",
)

QUARANTINE = pa.schema(
    [
        ("reason", pa.string()),
        ("file", pa.string()),
        ("position", pa.int64()),
        ("unit", pa.string()),
        ("mdp_id", pa.string()),
        ("sequence_number", pa.int64()),
        ("at_fault", pa.bool_()),  # false: a sound row, taken along with its episode
        ("text", pa.string()),  # the start of a line that could not be parsed
    ]
)

FOR_REBUILDS = "for_rebuilds"  # a column of the episodes table that only a build from the dataset reads

# A pass-through column may not take one of these names.
RESERVED = frozenset(
    {
        "mdp_id", "sequence_number", "step_index", "action_probability", "action_index", "reward", "discount",
        "episode_value", "episode_value_complete", "step", "time_diff", "terminated", "truncated", "not_terminal",
        "possible_actions_mask", "possible_next_actions_mask", "length", "total_reward", "has_final_state",
        FOR_REBUILDS,
    }
    | {
        name + suffix
        for name in (
            "state_features", "next_state_features", "raw_state_features", "action", "next_action", "raw_action",
            "possible_actions", "possible_next_actions",
        )
        for suffix in ("", "_presence")
    }
)  # fmt: skip

ACTION_ID = "action_id"  # the logged id of an action that `actions.lookup` has turned into features
SLATE_COLUMNS = ("slate_rewards", "slate_probabilities")  # these are reserved only where the actions are slates


def id_columns(names: Iterable[str]) -> tuple[str, ...]:
    """Name the columns that these `features.ids` add to the tables."""
    return tuple(f"{prefix}{name}_ids" for name in names for prefix in ("", "next_", "raw_"))


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
