"""Logs written by DeepMind's envlogger."""
