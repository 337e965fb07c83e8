"""The fitted transform turns logged features into a model's input. It needs NumPy alone."""

from rlprep.transform.serving import FeatureTransform

__all__ = ["FeatureTransform"]
