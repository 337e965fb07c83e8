"""Trajectories of the imitation library."""
