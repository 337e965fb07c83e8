"""Spark SQL, with no Python on the executors."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.baselines import ACTIONS, FEATURES, GAMMA

shards = len(list(Path(sys.argv[1]).glob("*.parquet")))
spark = (
    SparkSession.builder.master("local[*]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.memory", "8g")
    .config("spark.ui.enabled", "false")
    .config("spark.sql.shuffle.partitions", shards)
    .getOrCreate()
)
spark.read.parquet(sys.argv[1]).createTempView("logged")
spark.sql(f"""
    SELECT mdp_id, sequence_number, action_probability, reward, episode_value, action, next_action,
           next_action >= 0 AS not_terminal, possible_actions_mask, possible_next_actions_mask,
           transform(cells, x -> coalesce(x, 0F)) AS state_features,
           transform(cells, x -> x IS NOT NULL) AS state_features_presence,
           transform(next_cells, x -> coalesce(x, 0F)) AS next_state_features,
           transform(next_cells, x -> x IS NOT NULL) AS next_state_features_presence
    FROM (
        SELECT *,
               lead(cells) OVER episode AS next_cells,
               lead(action, 1, -1) OVER episode AS next_action,
               lead(possible_actions_mask) OVER episode AS possible_next_actions_mask,
               sum(reward * weight) OVER (PARTITION BY mdp_id ORDER BY sequence_number DESC) / weight AS episode_value
        FROM (
            SELECT mdp_id, sequence_number, action_probability, reward, pow({GAMMA}, sequence_number) AS weight,
                   array_position(array{tuple(ACTIONS)}, action) - 1 AS action,
                   transform(array{tuple(ACTIONS)}, name -> array_contains(possible_actions, name))
                       AS possible_actions_mask,
                   transform(array{tuple(FEATURES)}, id -> float(try_element_at(state_features, id))) AS cells
            FROM logged)
        WINDOW episode AS (PARTITION BY mdp_id ORDER BY sequence_number)
        DISTRIBUTE BY xxhash64(mdp_id, sequence_number) SORT BY xxhash64(sequence_number, mdp_id))
""").write.parquet(sys.argv[2])
