"""This package reads flat arrays of steps in HDF5, as D4RL and d3rlpy 1 write them."""
