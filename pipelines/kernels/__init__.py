"""The kernels are small pure functions over NumPy and Arrow arrays."""
