"""This package takes episodes out of a published dataset (`forget.py`), and keeps them out (`later_builds.py`)."""
