"""rlprep turns raw logs of decisions into training data for offline RL, imitation and contextual bandits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlprep.errors import GateError, InputError, RlprepError, RunError

if TYPE_CHECKING:
    from rlprep.evaluation import evaluate
    from rlprep.loader import Batch, load, mix
    from rlprep.pipelines.build import build
    from rlprep.pipelines.diff import diff
    from rlprep.pipelines.erasure.forget import forget
    from rlprep.pipelines.why import why
    from rlprep.schemas.spec import Spec
    from rlprep.transform import FeatureTransform

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "FeatureTransform",
    "GateError",
    "InputError",
    "RlprepError",
    "RunError",
    "Spec",
    "build",
    "diff",
    "evaluate",
    "forget",
    "load",
    "mix",
    "why",
]

# Imported on first use, so that serving needs only NumPy and training never loads the pipeline.
_HOMES = {
    "Batch": "rlprep.loader",
    "FeatureTransform": "rlprep.transform",
    "Spec": "rlprep.schemas.spec",
    "build": "rlprep.pipelines.build",
    "diff": "rlprep.pipelines.diff",
    "evaluate": "rlprep.evaluation",
    "forget": "rlprep.pipelines.erasure.forget",
    "load": "rlprep.loader",
    "mix": "rlprep.loader",
    "why": "rlprep.pipelines.why",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlprep' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
