"""A small decision problem, and a messy log of it."""
