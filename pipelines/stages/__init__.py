"""Read, assemble and write: pure functions over Arrow blocks, which an engine runs and moves."""
