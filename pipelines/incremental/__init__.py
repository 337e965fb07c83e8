"""This package decides what a dated build takes over from earlier days, and what it leaves for the next day."""
