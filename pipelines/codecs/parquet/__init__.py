"""Writing a shard as Parquet."""
