"""This package reads and writes Minari datasets."""
