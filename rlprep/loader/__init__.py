"""The loader reads a published dataset for training, with only NumPy and PyArrow."""

from rlprep.loader.batch import Batch
from rlprep.loader.dataset import load

__all__ = ["Batch", "load"]
