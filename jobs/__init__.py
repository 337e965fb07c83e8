"""This package has the entry points: the command line, and the main files for Spark and Beam."""
