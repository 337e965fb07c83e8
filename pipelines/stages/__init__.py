"""The stages of a build are pure functions over Arrow blocks. Start reading at `job.py`."""
