"""The core of the job, written directly in other tools. Usage: python -m benchmarks.baselines.NAME LOG_DIR OUT_DIR

Each links next states, densifies, masks, discounts, shuffles and writes Parquet. None finds duplicates, validates or
publishes, and all are told the names of the features and actions.
"""

GAMMA = 0.99
FEATURES = list(range(1000, 1700, 7))
ACTIONS = [f"a{number}" for number in range(8)]
SHARD_ROWS = 125_000
