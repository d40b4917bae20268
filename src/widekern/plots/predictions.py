"""Fits, prior draws and calibration."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from widekern import kernels as known
from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import NORMAL_95
from widekern.models.base import is_precomputed, without_feature_names
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import band, literal, one_panel, panels

_POINTS = 300
_BEYOND = 0.25  # of the data's range, on each side
_BINS = 10


def _points_beyond_the_data(model: GPRegressor, at: Array, column: int) -> Array:
    """Return points over the data's range and beyond it, as far as the kernel's domain allows."""
    low, high = model.X_train_[:, column].min(), model.X_train_[:, column].max()
    ends = []
    for end, outwards in (low, -1), (high, 1):
        reach = _BEYOND * (high - low or 1.0)
        for _ in range(12):
            try:
                model.predict(_rows_along(at, column, np.array([end + outwards * reach])))
                break
            except InputError:
                reach /= 2
        else:
            reach = 0.0
        ends.append(end + outwards * reach)
    return np.linspace(ends[0], ends[1], _POINTS)


def _rows_along(at: Array, column: int, x: Array) -> Array:
    """Return copies of the row `at` in which one column takes the values `x`."""
    rows = np.tile(at, (len(x), 1))
    rows[:, column] = x
    return rows


def _one_output(values: Array, output: int) -> Array:
    return values.reshape(len(values), -1)[:, output]


def _draw_data(ax: Any, model: GPRegressor, at: Array, column: int, output: int) -> None:
    """Draw the training data with their errors, each moved along the fitted surface to the slice through `at`."""
    X = model.X_train_
    data = model.observations_
    shift = model.predict(_rows_along(at, column, X[:, column])) - model.predict(X)
    moved = _one_output(data.y, output) + _one_output(shift, output)
    errors = None
    if data.y_std is not None:
        errors = data.y_std if data.y_std.ndim == 1 else _one_output(data.y_std, output)
    elif data.covariance is not None:
        errors = np.sqrt(np.diag(data.covariance))
    label = "data" if X.shape[1] == 1 else "data, moved to this slice"
    ax.errorbar(X[:, column], moved, errors, fmt=".", color="black", markersize=4, elinewidth=0.6, label=label)


def _shade_extrapolation(ax: Any, points: Array, observed: Array) -> None:
    """Shade the parts of the drawn range that lie outside the observed one."""
    label: str | None = "extrapolation"
    for start, stop in (points[0], observed.min()), (observed.max(), points[-1]):
        if start < stop:
            ax.axvspan(start, stop, color="0.93", zorder=0, label=label)
            label = None


def fit(
    model: GPRegressor,
    x: ArrayLike | None = None,
    column: int = 0,
    at: ArrayLike | None = None,
    output: int = 0,
    ax: Any = None,
) -> Figure:
    """Draw a Gaussian process's mean and 95% band along one input, with the data.

    The region outside the data is shaded. With several inputs the picture is a slice, and each datum is moved along the
    fitted surface to that slice, so that its distance from the curve is its residual.

    Parameters
    ----------
    model : GPRegressor
        A model that was fitted on rows of features.
    x : array-like, optional
        The values of the input at which to draw. By default they reach a quarter of the data's range past each end.
    column : int, default=0
        The input that varies.
    at : array-like of shape (n_features,), optional
        The row at which the other inputs are held. By default they are at their medians.
    output : int, default=0
        Which of several outputs or latent functions to draw.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the panel.
    """
    check_is_fitted(model)
    if not isinstance(model, GPRegressor) or model.X_train_.ndim != 2 or is_precomputed(model):
        raise InputError("this plot needs a GPRegressor that was fitted on rows of features")
    names = getattr(model, "feature_names_in_", None)
    model = without_feature_names(model)
    X = model.X_train_
    data = model.observations_
    check_integer("column", column, 0, X.shape[1] - 1)
    check_integer("output", output, 0, (data.n_latent or data.y[0].size) - 1)
    held = np.median(X, axis=0) if at is None else finite_array("at", at)
    if held.shape != X.shape[1:]:
        raise InputError(f"at must have one value for each of the {X.shape[1]} features")
    points = _points_beyond_the_data(model, held, column) if x is None else np.sort(finite_array("x", x).ravel())

    ax = one_panel(ax)
    rows = _rows_along(held, column, points)
    mean, std = (_one_output(values, output) for values in model.predict(rows, return_std=True))
    band(ax, points, mean, std, "C0", "function, 95%")
    if data.operator is None:
        if np.any(model.noise_variance_):
            _, noisy_std = model.predict(rows, return_std=True, include_noise=True)
            half_width = NORMAL_95 * _one_output(noisy_std, output)
            ax.plot(points, mean - half_width, "C0:", label="new observation, 95%")
            ax.plot(points, mean + half_width, "C0:")
        _draw_data(ax, model, held, column, output)
    _shade_extrapolation(ax, points, X[:, column])
    ax.set_xlim(points[0], points[-1])
    ax.set(xlabel=f"input {column}" if names is None else literal(names[column]), ylabel="y")
    ax.legend(fontsize="small")
    return ax.figure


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


def calibration(model: Any, X: ArrayLike, y: ArrayLike, y_std: ArrayLike = 0.0, ax: Any = None) -> Figure:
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
        mean, std = model.predict(X, return_std=True, include_noise=True)
        _check_match(truth, mean)
        draw_coverage(ax, (truth - mean) / np.hypot(std, finite_array("y_std", y_std)))
    return ax.figure


def draw_confidence(ax: Any, confidence: Array, right: Array) -> None:
    """Draw the share of right predictions against their probability, in bins of that probability."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = [bins == k for k in np.unique(bins)]
    stated = np.array([confidence[group].mean() for group in groups])
    observed = np.array([right[group].mean() for group in groups])
    _against_diagonal(ax, stated, observed, np.sum(groups, axis=1))
    ax.set(xlabel="probability of the predicted class", ylabel="share predicted correctly")


def draw_coverage(ax: Any, scores: Array) -> None:
    """Draw the coverage of central intervals, from `scores`, the errors in standard deviations."""
    stated = np.append(np.linspace(0.1, 0.9, 9), [0.95, 0.99])
    observed = np.array([np.mean(np.abs(scores) <= special.ndtri((1 + level) / 2)) for level in stated])
    _against_diagonal(ax, stated, observed, scores.size)
    ax.set(xlabel="probability of the interval", ylabel="share inside it")


def _against_diagonal(ax: Any, stated: Array, observed: Array, counts: Array | int) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", label="perfect calibration")
    ax.errorbar(stated, observed, np.sqrt(stated * (1 - stated) / counts), fmt="o", markersize=4, label="observed")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    ax.legend(fontsize="small")


def _check_match(truth: Array, predicted: Array) -> None:
    if truth.shape != predicted.shape:
        raise InputError(f"y has shape {truth.shape}, but the predictions have shape {predicted.shape}")
