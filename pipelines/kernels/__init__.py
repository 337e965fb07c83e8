"""Small pure functions over NumPy and Arrow arrays."""
