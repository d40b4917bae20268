"""Hazan and Jaakkola's Theorem 2, as far as it can be proved, beside what is measured."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widekern._errors import InputError
from widekern.kernels.operations import checked_diag
from widekern.models.base import is_precomputed, kernel_and_inputs
from widekern.models.logistic import KernelLogisticClassifier


class Stability(NamedTuple):
    """How far the log loss on new data exceeds that on the training data, beside the bound on that gap."""

    gap: float
    """The held-out loss less the training loss."""
    standard_error: float
    """The standard error of the held-out loss."""
    bound: float
    """4 R^2 / (m lambda). It bounds the gap's mean over training sets, at the exact minimum; one gap may exceed it."""
    vacuous: bool
    """Whether the bound is no less than the log loss of guessing."""
    training_loss: float
    """The mean log loss of the training examples."""
    held_out_loss: float
    """The mean log loss of the held-out examples."""
    m: float
    """The number of training examples."""
    penalty: float
    """The penalty lambda."""


def stability(model: KernelLogisticClassifier | Pipeline, X: ArrayLike, y: ArrayLike) -> Stability:
    """Compare a fitted logistic model's generalisation gap, on held-out X and y, with the stability bound.

    R^2 is the largest k(x, x) among the training and held-out rows.

    Parameters
    ----------
    model : KernelLogisticClassifier, or a Pipeline that ends in one
        A model that was fitted without weights.
    X : array-like of shape (n, ...)
        Examples that the model has not seen.
    y : array-like of shape (n,)
        Their labels.

    Returns
    -------
    Stability
        The gap, its standard error, the bound, and the quantities that make them up.
    """
    if isinstance(model, Pipeline):
        return stability(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y)
    if not isinstance(model, KernelLogisticClassifier):
        raise InputError(f"the bound is for a KernelLogisticClassifier, not a {type(model).__name__}")
    check_is_fitted(model)
    if model.weighted_:
        raise InputError("the bound is for examples of equal weight, but this model was fitted with weights")
    logs, labels = model.predict_log_proba(X), np.asarray(y)
    if labels.shape != (len(logs),) or not np.isin(labels, model.classes_).all():
        raise InputError("y must have one of the model's classes for each row of X")
    losses = -logs[labels[:, None] == model.classes_]
    squared_radius = model.radius_**2
    if not is_precomputed(model):
        kernel, rows = kernel_and_inputs(model, X)
        squared_radius = max(squared_radius, float(checked_diag(kernel, rows, "float64").max()))
    bound = 4 * squared_radius / (model.n_examples_ * model.penalty_)
    held_out = float(losses.mean())
    return Stability(
        gap=held_out - model.training_loss_,
        standard_error=float(losses.std() / math.sqrt(len(losses))),
        bound=bound,
        vacuous=bound >= math.log(len(model.classes_)),
        training_loss=model.training_loss_,
        held_out_loss=held_out,
        m=model.n_examples_,
        penalty=model.penalty_,
    )
