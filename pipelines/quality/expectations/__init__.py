"""This package holds all the code that runs Great Expectations."""
