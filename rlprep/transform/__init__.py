"""The fitted transform from logged features to a model's input. It needs NumPy alone."""

from rlprep.transform.serving import FeatureTransform

__all__ = ["FeatureTransform"]
