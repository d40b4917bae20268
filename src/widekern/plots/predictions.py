"""Fits, prior draws and calibration."""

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
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import band, literal, one_panel, panels

_POINTS = 300
_BEYOND = 0.25  # of the data's range, on each side
_BINS = 10


def _extended(model: GPRegressor, at: Array, column: int) -> Array:
    """Points over the data's range and beyond it, as far as the kernel's domain allows."""
    low, high = model.X_train_[:, column].min(), model.X_train_[:, column].max()
    ends = []
    for end, outwards in (low, -1), (high, 1):
        reach = _BEYOND * (high - low or 1.0)
        for _ in range(12):
            try:
                model.predict(_along(at, column, np.array([end + outwards * reach])))
                break
            except InputError:
                reach /= 2
        else:
            reach = 0.0
        ends.append(end + outwards * reach)
    return np.linspace(ends[0], ends[1], _POINTS)


def _along(at: Array, column: int, x: Array) -> Array:
    rows = np.tile(at, (len(x), 1))
    rows[:, column] = x
    return rows


def fit(
    model: GPRegressor,
    x: ArrayLike | None = None,
    column: int = 0,
    at: ArrayLike | None = None,
    output: int = 0,
    ax: Any = None,
) -> Figure:
    """A Gaussian process's mean and 95% band along one input, with the data, and the extrapolation shaded.

    The other inputs are held at the row `at`, by default their medians, and each datum is moved along the fitted
    surface to that slice. `x` is where to draw; `output` picks one of several outputs or latent functions.
    """
    check_is_fitted(model)
    if not isinstance(model, GPRegressor) or model.X_train_.ndim != 2 or model._precomputed:
        raise InputError("this plot needs a GPRegressor that was fitted on rows of features")
    X, data, names = model.X_train_, model.observations_, getattr(model, "feature_names_in_", None)
    model = model._without_feature_names()
    check_integer("column", column, 0, X.shape[1] - 1)
    check_integer("output", output, 0, (data.n_latent or data.y[0].size) - 1)
    held = np.median(X, axis=0) if at is None else finite_array("at", at)
    if held.shape != X.shape[1:]:
        raise InputError(f"at must have one value for each of the {X.shape[1]} features")
    points, own = _extended(model, held, column) if x is None else np.sort(finite_array("x", x).ravel()), X[:, column]

    def chosen(values: Array) -> Array:
        return values.reshape(len(values), -1)[:, output]

    ax, rows = one_panel(ax), _along(held, column, points)
    mean, std = map(chosen, model.predict(rows, return_std=True))
    band(ax, points, mean, std, "C0", "function, 95%")
    if data.operator is None:
        if np.any(model.noise_variance_):
            wider = NORMAL_95 * chosen(model.predict(rows, return_std=True, include_noise=True)[1])
            ax.plot(points, mean - wider, "C0:", label="new observation, 95%")
            ax.plot(points, mean + wider, "C0:")
        moved = chosen(data.y) + chosen(model.predict(_along(held, column, own)) - model.predict(X))
        errors: Array | None
        if data.y_std is not None:
            errors = data.y_std if data.y_std.ndim == 1 else chosen(data.y_std)
        else:
            errors = None if data.covariance is None else np.sqrt(np.diag(data.covariance))
        label = "data" if X.shape[1] == 1 else "data, moved to this slice"
        ax.errorbar(own, moved, errors, fmt=".", color="black", markersize=4, elinewidth=0.6, label=label)
    outside = [span for span in [(points[0], own.min()), (own.max(), points[-1])] if span[0] < span[1]]
    for k, span in enumerate(outside):
        ax.axvspan(*span, color="0.93", zorder=0, label=None if k else "extrapolation")
    ax.set(
        xlim=(points[0], points[-1]), xlabel=f"input {column}" if names is None else literal(names[column]), ylabel="y"
    )
    ax.legend(fontsize="small")
    return ax.figure


def prior_samples(
    kernels: Mapping[str, known.Kernel] | None = None,
    x: ArrayLike | None = None,
    n_samples: int = 5,
    random_state: Any = 0,
) -> Figure:
    """Functions of one input drawn from each named kernel, over its 95% band. By default, a gallery on [0, 4]."""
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
    figure, axes = panels(-(-len(kernels) // columns), columns)
    for ax, (name, kernel) in zip(axes.flat, kernels.items(), strict=False):
        band(ax, rows[:, 0], np.zeros(len(rows)), np.sqrt(kernel.diag(rows)), "0.7", None)
        ax.plot(rows, GPRegressor(kernel).sample_prior(rows, n_samples, random_state), linewidth=1)
        ax.set(title=literal(name), xlabel="x")
    for ax in axes.flat[len(kernels) :]:
        ax.remove()
    return figure


def calibration(model: Any, X: ArrayLike, y: ArrayLike, y_std: ArrayLike = 0.0, ax: Any = None) -> Figure:
    """Stated against observed probabilities on held-out data, with binomial standard errors.

    For a regressor these are the coverages of central intervals for new observations, whose own errors are `y_std`.
    For a classifier they are the accuracies of predictions grouped by confidence.
    """
    ax, truth = one_panel(ax, 4.4, 4.2), np.asarray(y)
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
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = [bins == k for k in np.unique(bins)]
    stated, observed, counts = np.array([(confidence[g].mean(), right[g].mean(), g.sum()) for g in groups]).T
    _against_diagonal(ax, stated, observed, counts)
    ax.set(xlabel="probability of the predicted class", ylabel="share predicted correctly")


def draw_coverage(ax: Any, scores: Array) -> None:
    """`scores` are errors in standard deviations."""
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
