"""Choosing a kernel, a scaling and a learner for arrays of examples, such as images."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widekern._types import Array
from widekern.kernels import NNGP, NTK, Brownian, Constant, Kernel, Network, Stochastic
from widekern.kernels.rows import as_rows
from widekern.models.choice.learners import automatic_model, make_learner, relative_c, wants_linear_time
from widekern.models.choice.tasks import is_classification
from widekern.models.scaling import ZCA, InputScaler, looks_like_images

_ZCA_IMAGES = 10_000  # with fewer, the covariance is noisy and gets more regularisation
_ROWS_FOR_KERNEL_SIZE = 200


class ArrayKind(NamedTuple):
    """What a set of examples and targets is."""

    images: bool
    classify: bool

    @property
    def wants_bias(self) -> bool:
        """Whether a network should have a bias. The class of an image does not depend on its brightness."""
        return not (self.images and self.classify)


class Recipe(NamedTuple):
    """How examples become a kernel matrix. Jobs that are to share a cache must follow one recipe."""

    kernel: Kernel | None
    """None stands for the learner's own default."""
    scaler: Any
    """An unfitted transformer, or None."""
    classify: bool


def kind_of(X: Array, y: Array | None, task: str = "auto") -> ArrayKind:
    """Tell what these examples are. Images without targets are taken to be for classification."""
    images = looks_like_images(X)
    if y is not None:
        return ArrayKind(images, is_classification(y, task, images=images))
    return ArrayKind(images, images if task == "auto" else task == "classification")


def array_recipe(
    X: Array, kind: ArrayKind, kernel: Kernel | None = None, scale: str = "auto", kernel_name: str | None = None
) -> Recipe:
    """Choose the kernel and the scaling, where they are not given.

    `scale` is a method of `InputScaler`, "zca", "none" or "auto". `kernel_name` names the preset that made the kernel.
    """
    if kernel is None and kind.images:
        kernel = Stochastic(bias_variance=1.0) if kind.wants_bias else Stochastic()
    if scale == "auto":
        scale = _usual_scale(kind, kernel, kernel_name)
    return Recipe(kernel, _scaler(scale, kernel, X), kind.classify)


def _usual_scale(kind: ArrayKind, kernel: Kernel | None, kernel_name: str | None) -> str:
    if kernel_name == "convnet":  # its published variances are for pixels from 0 to 1
        return "max"
    if not kind.wants_bias:
        return "unit"
    return "global" if kind.images or isinstance(kernel, Brownian) else "standard"


def _scaler(scale: str, kernel: Kernel | None, X: Array) -> Any:
    if scale == "none":
        return None
    if scale == "zca":
        return ZCA(max(1.0, _ZCA_IMAGES / len(X)))
    averaging = isinstance(kernel, NNGP | NTK | Network)  # these start from x.y / d
    return InputScaler(scale, X[0].size ** 0.5 if averaging and scale != "max" else 1.0)


def array_model(X: Array, recipe: Recipe, model: str = "auto", settings: Mapping[str, Any] | None = None) -> Pipeline:
    """Return an unfitted pipeline of the recipe's scaler, named "scale", and a learner, named "model"."""
    kernel, scaler, classify = recipe
    settings = dict(settings or {})
    if model == "logistic" and "C" not in settings:
        rows = X[:: max(len(X) // _ROWS_FOR_KERNEL_SIZE, 1)]
        scaled = rows if scaler is None else clone(scaler).fit_transform(rows)
        settings["C"] = relative_c(kernel, as_rows("X", scaled))
    is_open = kernel is None and not classify and "n_landmarks" not in settings
    if model == "auto" and wants_linear_time(X, settings) and (is_open or "solver" in settings):
        model = "gp" if classify else automatic_model(len(X), 0, settings)
    if model == "gp" and kernel is not None:
        kernel = Constant() * kernel
    learner = make_learner("ridge" if model == "auto" else model, kernel, settings, classify=classify)
    scaling = [] if scaler is None else [("scale", scaler)]
    return Pipeline([*scaling, ("model", learner)])
