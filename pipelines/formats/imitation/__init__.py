"""This package reads and writes the trajectories of the imitation library."""
