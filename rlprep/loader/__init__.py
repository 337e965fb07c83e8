"""The loader reads a published dataset for training, with only NumPy and PyArrow."""

from rlprep.loader.batch import Batch
from rlprep.loader.dataset import load
from rlprep.loader.mixture import mix

__all__ = ["Batch", "load", "mix"]
