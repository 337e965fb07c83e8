"""This package reads the logs of DeepMind's envlogger."""
