"""Infinitely wide neural networks as fast, exact kernels and Gaussian processes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widekern._version import __version__ as __version__

if TYPE_CHECKING:
    from widekern import analysis, kernels, layers, means, plots, testing
    from widekern._errors import FitWarning, InputError, MemoryLimitError
    from widekern.io.download import fetch_mnist
    from widekern.io.model_file import load, save
    from widekern.layers.input_graph import Graph
    from widekern.models.committee import CommitteeClassifier, CommitteeRegressor
    from widekern.models.gp.classifier import GPClassifier
    from widekern.models.gp.evidence import compare, evidence
    from widekern.models.gp.regressor import GPRegressor
    from widekern.models.images.classifier import ImageClassifier
    from widekern.models.images.regressor import ImageRegressor
    from widekern.models.logistic import KernelLogisticClassifier
    from widekern.models.passive_aggressive import PassiveAggressiveClassifier
    from widekern.models.random_features import RandomFeatures
    from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
    from widekern.models.scaling import ZCA, InputScaler
    from widekern.models.sketch.features import NetworkFeatures
    from widekern.models.tables.model import TableModel

__all__ = [
    "ZCA",
    "CommitteeClassifier",
    "CommitteeRegressor",
    "FitWarning",
    "GPClassifier",
    "GPRegressor",
    "Graph",
    "ImageClassifier",
    "ImageRegressor",
    "InputError",
    "InputScaler",
    "KernelLogisticClassifier",
    "KernelRidgeClassifier",
    "KernelRidgeRegressor",
    "MemoryLimitError",
    "NetworkFeatures",
    "PassiveAggressiveClassifier",
    "RandomFeatures",
    "TableModel",
    "analysis",
    "compare",
    "evidence",
    "fetch_mnist",
    "kernels",
    "layers",
    "load",
    "means",
    "plots",
    "save",
    "testing",
]

# Names load on first use, so that the command line can answer --help without the numerical stack.
_HOMES = {
    "ZCA": "models.scaling",
    "CommitteeClassifier": "models.committee",
    "CommitteeRegressor": "models.committee",
    "FitWarning": "_errors",
    "GPClassifier": "models.gp.classifier",
    "GPRegressor": "models.gp.regressor",
    "Graph": "layers.input_graph",
    "ImageClassifier": "models.images.classifier",
    "ImageRegressor": "models.images.regressor",
    "InputError": "_errors",
    "InputScaler": "models.scaling",
    "KernelLogisticClassifier": "models.logistic",
    "KernelRidgeClassifier": "models.ridge",
    "KernelRidgeRegressor": "models.ridge",
    "MemoryLimitError": "_errors",
    "NetworkFeatures": "models.sketch.features",
    "PassiveAggressiveClassifier": "models.passive_aggressive",
    "RandomFeatures": "models.random_features",
    "TableModel": "models.tables.model",
    "compare": "models.gp.evidence",
    "evidence": "models.gp.evidence",
    "fetch_mnist": "io.download",
    "load": "io.model_file",
    "save": "io.model_file",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"widekern.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"widekern.{name}")
    raise AttributeError(f"module 'widekern' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
