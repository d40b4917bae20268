"""The classes that a model file can hold. Loading a file never builds an object of any other."""

import dataclasses
import inspect
from typing import Any

from widekern import kernels, layers, means
from widekern.analysis.dynamics import TrainingDynamics
from widekern.io import scikit_steps
from widekern.kernels.algebra import Product, Sum
from widekern.kernels.named import Named
from widekern.layers.input_graph import Graph
from widekern.models import committee
from widekern.models.gp.classifier import GPClassifier
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.models.gp.observations import Observations
from widekern.models.gp.regressor import GPRegressor
from widekern.models.images.classifier import ImageClassifier
from widekern.models.images.regressor import ImageRegressor
from widekern.models.logistic import KernelLogisticClassifier
from widekern.models.passive_aggressive import PassiveAggressiveClassifier
from widekern.models.random_features import RandomFeatures
from widekern.models.resources import MACHINE_SETTINGS
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor
from widekern.models.scaling import ZCA, InputScaler
from widekern.models.sketch.features import NetworkFeatures
from widekern.models.tables.columns import Column
from widekern.models.tables.model import TableModel


def _public_subclasses(module: Any, base: type) -> list[type]:
    """Return the subclasses of `base` that a module exports."""
    exported = [getattr(module, name) for name in module.__all__]
    return [item for item in exported if inspect.isclass(item) and issubclass(item, base) and item is not base]


KERNELS = (*_public_subclasses(kernels, kernels.Kernel), Sum, Product, Named)
RECORDS = (*layers.BUILT_IN, *committee.PARTS, Column, Graph, Observations, means.Polynomial)
"""Dataclasses. Like kernels, they are wholly described by their constructor's arguments."""
MODELS = (
    committee.CommitteeClassifier,
    committee.CommitteeRegressor,
    GPClassifier,
    GPRegressor,
    InputScaler,
    KernelLogisticClassifier,
    KernelRidgeClassifier,
    KernelRidgeRegressor,
    PassiveAggressiveClassifier,
    RandomFeatures,
    NetworkFeatures,
    ImageClassifier,
    ImageRegressor,
    TableModel,
    TrainingDynamics,
    ZCA,
)
"""Each writes and reads its own fitted state, as `widekern._state` describes."""
RESULTS = (Evidence, Comparison)
"""These have a state too, but no settings, so their constructors are not called."""


def saved_name(kind: type) -> str:
    """Return the name of a class in a model file. Some are qualified, since a kernel or a layer may have the same."""
    if kind in committee.PARTS:
        return f"committee.{kind.__name__}"
    return f"means.{kind.__name__}" if kind is means.Polynomial else kind.__name__


BY_NAME: dict[str, type] = {
    saved_name(kind): kind for kind in (*KERNELS, *RECORDS, *MODELS, *RESULTS, *scikit_steps.CLASSES)
}


def constructor_arguments(value: Any) -> dict[str, Any]:
    """Return the arguments that rebuild an object, without those that belong to one machine."""
    if type(value) in RESULTS:
        return {}
    if type(value) in RECORDS:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return {name: item for name, item in value.get_params(deep=False).items() if name not in MACHINE_SETTINGS}


def constructed(kind: type, arguments: dict[str, Any]) -> Any:
    """Return an object that is ready to take its state."""
    return object.__new__(kind) if kind in RESULTS else kind(**arguments)


def can_fill_a_file(value: Any) -> bool:
    """Tell whether an object may be what a file holds, rather than only a part of that."""
    return hasattr(value, "get_params") or type(value) in RESULTS
