"""This package reads the offline data of RLlib. Its pickles are taken apart, and never run."""
