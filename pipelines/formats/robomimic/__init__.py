"""This package reads the HDF5 files of robomimic."""
