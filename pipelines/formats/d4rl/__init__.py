"""This package reads the HDF5 files of D4RL."""
