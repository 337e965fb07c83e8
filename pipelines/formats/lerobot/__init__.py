"""This package reads and writes LeRobot datasets, in the layouts v2.1 and v3.0."""
