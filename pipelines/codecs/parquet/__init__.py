"""Writes a shard as Parquet."""
