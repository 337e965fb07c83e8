"""This package holds what the tasks measure of the data, and merges the measures of all tasks."""
