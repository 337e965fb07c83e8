"""This package reads the episodes table of a published dataset as a log of raw values."""
