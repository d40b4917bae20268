"""Prior draws and calibration."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from widekern import kernels as known
from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import are_inside
from widekern.models.gp.designs.design import POINTWISE
from widekern.models.gp.intervals import widened
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import band, literal, one_panel, panels

_POINTS = 300
_BINS = 10


def prior_samples(
    kernels: Mapping[str, known.Kernel] | None = None,
    x: ArrayLike | None = None,
    n_samples: int = 5,
    random_state: Any = 0,
) -> Figure:
    """Draw random functions of one input from each kernel, over its 95% band.

    Parameters
    ----------
    kernels : dict of str to Kernel, optional
        The kernels, under the titles of their panels. By default there are three classic ones and three networks.
    x : array-like, optional
        The points at which to draw. By default they cover 0 to 4.
    n_samples : int, default=5
        The number of functions in each panel.
    random_state : int, RandomState or None, default=0
        The seed of the draws.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each kernel.
    """
    kernels = kernels or {
        "RBF": known.RBF(0.5),
        "Brownian": known.Brownian(),
        "polynomial, degree 2": known.Polynomial(2),
        "ReLU network, depth 3": known.NNGP(3, "relu", 2.0, 1.0),
        "erf network, depth 8": known.NNGP(8, "erf", 4.0, 0.3),
        "stochastic step network": known.Stochastic("step", bias_variance=1.0),
    }
    rows = (np.linspace(0, 4, _POINTS) if x is None else np.sort(finite_array("x", x).ravel()))[:, None]
    columns = min(len(kernels), 3)
    figure, axes = panels(math.ceil(len(kernels) / columns), columns)
    for ax, (name, kernel) in zip(axes.flat, kernels.items(), strict=False):
        band(ax, rows[:, 0], np.zeros(len(rows)), np.sqrt(kernel.diag(rows)), "0.7", None)
        ax.plot(rows, GPRegressor(kernel).sample_prior(rows, n_samples, random_state), linewidth=1)
        ax.set(title=literal(name), xlabel="x")
    for ax in axes.flat[len(kernels) :]:
        ax.remove()
    return figure


def calibration(
    model: Any, X: ArrayLike, y: ArrayLike, y_std: ArrayLike = 0.0, ax: Any = None, *, exposure: ArrayLike | None = None
) -> Figure:
    """Draw stated against observed probabilities on held-out data, with binomial standard errors.

    For a regressor these are the coverages of central intervals for new observations. For a classifier they are the
    accuracies of predictions, grouped by their confidence.

    Parameters
    ----------
    model : estimator
        A fitted `GPRegressor`, or a classifier that has `predict_proba`.
    X : array-like
        Examples that the model was not fitted on.
    y : array-like
        Their targets or labels.
    y_std : float or array-like, default=0.0
        In regression, the errors of those targets, which are added to the model's own noise.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default a new figure is made.
    exposure : float or array-like, optional
        Under a Poisson likelihood, the exposure of each count.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the panel. Points below the diagonal show overconfidence.
    """
    ax = one_panel(ax, 4.4, 4.2)
    truth = np.asarray(y)
    if is_classifier(model):
        probabilities = model.predict_proba(X)
        _check_match(truth, probabilities[:, 0])
        draw_confidence(ax, probabilities.max(axis=1), model.classes_[probabilities.argmax(axis=1)] == truth)
    else:
        draw_coverage(ax, _inside_intervals(model, X, truth, finite_array("y_std", y_std), exposure))
    return ax.figure


def _inside_intervals(
    model: Any, X: ArrayLike, y: Array, errors: Array, exposure: ArrayLike | None
) -> Callable[[float], Array]:
    """Return the function that marks the measured targets which lie in their intervals of a given level."""
    *scalers, process = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    if isinstance(process, GPRegressor) and process.given_["likelihood"] in POINTWISE:
        rows = model[:-1].transform(X) if scalers else X
        _check_match(y, process.predict(rows))
        return lambda level: are_inside(
            y, widened(process, process.predict_interval(rows, level, exposure=exposure), level, errors)
        )
    if exposure is not None:
        raise InputError('an `exposure` needs `likelihood="poisson"`')
    mean, std = model.predict(X, return_std=True, include_noise=True)
    _check_match(y, mean)
    scores = np.abs((y - mean) / np.hypot(std, errors))[~np.isnan(y)]
    return lambda level: scores <= special.ndtri((1 + level) / 2)


def draw_confidence(ax: Any, confidence: Array, right: Array) -> None:
    """Draw the share of right predictions against their probability, in bins of that probability."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = [bins == k for k in np.unique(bins)]
    stated = np.array([confidence[group].mean() for group in groups])
    observed = np.array([right[group].mean() for group in groups])
    _against_diagonal(ax, stated, observed, np.sum(groups, axis=1))
    ax.set(xlabel="probability of the predicted class", ylabel="share predicted correctly")


def draw_coverage(ax: Any, inside: Callable[[float], Array]) -> None:
    """Draw the coverage of central intervals. `inside` marks the observations that lie in those of a given level."""
    stated = np.append(np.linspace(0.1, 0.9, 9), [0.95, 0.99])
    marks = np.array([inside(level).ravel() for level in stated])
    _against_diagonal(ax, stated, marks.mean(axis=1), marks.shape[1])
    ax.set(xlabel="probability of the interval", ylabel="share inside it")


def _against_diagonal(ax: Any, stated: Array, observed: Array, counts: Array | int) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", label="perfect calibration")
    ax.errorbar(stated, observed, np.sqrt(stated * (1 - stated) / counts), fmt="o", markersize=4, label="observed")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    ax.legend(fontsize="small")


def _check_match(truth: Array, predicted: Array) -> None:
    if truth.shape != predicted.shape:
        raise InputError(f"y has shape {truth.shape}, but the predictions have shape {predicted.shape}")
