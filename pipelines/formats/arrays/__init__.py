"""This package reads .npz and HDF5 files of no known layout as plain logs, in which each array is a column."""
