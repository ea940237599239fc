"""Tell from a GPU's power draw whether it is training, running inference or doing other work.

The names here are the public Python API. Each loads on first use, so importing is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracecap.api import classify, evaluate, read, train, write
    from tracecap.classifiers.estimators import PaperForest, TreeEnsemble
    from tracecap.classifiers.model_file import load_model, save_model
    from tracecap.classifiers.network import SpectrogramNetwork as SpectrogramNetwork
    from tracecap.errors import InputError, TracecapError, TracecapWarning
    from tracecap.features.estimator import PowerFeatures
    from tracecap.trace import Trace, TraceMeta

# SpectrogramNetwork is left out so that `import *` works without torch.
__all__ = [
    "InputError",
    "PaperForest",
    "PowerFeatures",
    "Trace",
    "TraceMeta",
    "TracecapError",
    "TracecapWarning",
    "TreeEnsemble",
    "classify",
    "evaluate",
    "load_model",
    "read",
    "save_model",
    "train",
    "write",
]

_HOMES = {
    "api": ("classify", "evaluate", "read", "train", "write"),
    "classifiers.estimators": ("PaperForest", "TreeEnsemble"),
    "classifiers.model_file": ("load_model", "save_model"),
    "classifiers.network": ("SpectrogramNetwork",),
    "errors": ("InputError", "TracecapError", "TracecapWarning"),
    "features.estimator": ("PowerFeatures",),
    "trace": ("Trace", "TraceMeta"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tracecap.{module}"), name)
    raise AttributeError(f"module 'tracecap' has no attribute {name!r}")
