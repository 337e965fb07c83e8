"""This package reads the HDF5 dumps of d3rlpy 1 and 2."""
