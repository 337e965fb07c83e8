"""The stages of a build, as pure functions over Arrow blocks. Start with `job.py`."""
