"""One DuckDB query, over Parquet or JSON lines."""

import sys
from pathlib import Path

import duckdb

from benchmarks.baselines import ACTIONS, FEATURES, GAMMA

log, out = Path(sys.argv[1]), Path(sys.argv[2])
JSON_COLUMNS = {
    "mdp_id": "VARCHAR",
    "sequence_number": "BIGINT",
    "state_features": "MAP(INTEGER, FLOAT)",
    "action": "VARCHAR",
    "action_probability": "FLOAT",
    "reward": "DOUBLE",
    "possible_actions": "VARCHAR[]",
}
if any(log.glob("*.jsonl")):
    logged = duckdb.read_json(str(log / "*.jsonl"), columns=JSON_COLUMNS, format="newline_delimited")
else:
    logged = duckdb.read_parquet(str(log / "*.parquet"))
out.mkdir(parents=True)
duckdb.sql(f"""
    SELECT mdp_id, sequence_number, action_probability, reward, episode_value, action, next_action,
           next_action >= 0 AS not_terminal, possible_actions_mask, possible_next_actions_mask,
           [coalesce(x, 0) FOR x IN cells] AS state_features,
           [x IS NOT NULL FOR x IN cells] AS state_features_presence,
           [coalesce(x, 0) FOR x IN next_cells] AS next_state_features,
           [x IS NOT NULL FOR x IN next_cells] AS next_state_features_presence
    FROM (
        SELECT *,
               lead(cells) OVER episode AS next_cells,
               lead(action, 1, -1) OVER episode AS next_action,
               lead(possible_actions_mask) OVER episode AS possible_next_actions_mask,
               sum(reward * weight) OVER (PARTITION BY mdp_id ORDER BY sequence_number DESC) / weight AS episode_value
        FROM (
            SELECT mdp_id, sequence_number, action_probability, reward, {GAMMA} ** sequence_number AS weight,
                   list_position({ACTIONS}, action) - 1 AS action,
                   [list_contains(possible_actions, name) FOR name IN {ACTIONS}] AS possible_actions_mask,
                   [state_features[id]::FLOAT FOR id IN {FEATURES}] AS cells
            FROM logged)
        WINDOW episode AS (PARTITION BY mdp_id ORDER BY sequence_number))
    ORDER BY hash(mdp_id, sequence_number)
""").write_parquet(str(out / "part-0.parquet"))
