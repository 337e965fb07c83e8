"""Everything that runs Great Expectations."""
