"""A Gaussian process along one input: its fit, its components and its derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import NORMAL_95
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.models.gp.intervals import has_counts
from widekern.models.gp.parts import component_names
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import FEW_ROWS, band, band_between, literal, one_panel, panels, thinned
from widekern.plots.shown import Shown

_POINTS, _POINTS_OF_A_SERIES = 300, 3000
_BEYOND = 0.25  # of the data's range, on each side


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
    is_series = len(at) == 1 and len(model.X_train_) > FEW_ROWS
    return np.linspace(ends[0], ends[1], _POINTS_OF_A_SERIES if is_series else _POINTS)


def _rows_along(at: Array, column: int, x: Array) -> Array:
    """Return copies of the row `at` in which one column takes the values `x`."""
    rows = np.tile(at, (len(x), 1))
    rows[:, column] = x
    return rows


class _Slice(Shown):
    """The rows along one input at which a model is drawn, and the output that is drawn."""

    def __init__(self, model: Any, x: ArrayLike | None, column: int, at: ArrayLike | None, output: int) -> None:
        super().__init__(model, at, output)
        check_integer("column", column, 0, len(self.at) - 1)
        self.column = column
        if x is None:
            self.points = _points_beyond_the_data(self.model, self.at, column)
        else:
            self.points = np.sort(finite_array("x", x).ravel())
        self.rows = _rows_along(self.at, column, self.points)
        self.name = self.name_of(column)

    @classmethod
    def of_one_model(cls, model: Any, x: ArrayLike | None, column: int, at: ArrayLike | None, output: int) -> _Slice:
        """Do the same, but refuse an average over models."""
        along = cls(model, x, column, at, output)
        if along.is_averaged:
            raise InputError("this plot needs a GPRegressor, such as the `model` of an evidence")
        return along

    def finish(self, ax: Any, label: str) -> None:
        """Shade what lies outside the observed range, and label the axes."""
        observed = self.model.X_train_[:, self.column]
        if self.model.observations_.correlated_outputs and self.model.observations_.operator is None:
            observed = observed[~np.isnan(self.of_output(self.model.observations_.y))]
        legend: str | None = "extrapolation"
        for start, stop in (self.points[0], observed.min()), (observed.max(), self.points[-1]):
            if start < stop:
                ax.axvspan(start, stop, color="0.93", zorder=0, label=legend)
                legend = None
        ax.set(xlim=(self.points[0], self.points[-1]), xlabel=self.name, ylabel=label)


def _draw_data(ax: Any, along: _Slice) -> None:
    """Draw the training data with their errors, each moved along the fitted surface to the slice. Counts are rates."""
    model = along.model
    X, data = model.X_train_, model.observations_
    if len(X) != len(data.y):  # a low-rank model has not kept its rows
        return
    y = along.of_output(data.y)
    label = "data" if X.shape[1] == 1 else "data, moved to this slice"
    drawn, label = thinned(np.flatnonzero(~np.isnan(y)), label)
    x, y = X[drawn, along.column], y[drawn]
    sliced, fitted = (
        along.of_output(model.predict(rows)) for rows in (_rows_along(along.at, along.column, x), X[drawn])
    )
    if has_counts(model):
        y = y / np.asarray(data.exposure).ravel()[drawn]
    errors = None
    if data.y_std is not None:
        errors = (data.y_std if data.y_std.ndim == 1 else along.of_output(data.y_std))[drawn]
    elif data.covariance is not None:
        errors = np.sqrt(np.diag(data.covariance))[drawn]
    style = {"color": "black", "markersize": 4, "elinewidth": 0.6}
    if len(drawn) > FEW_ROWS:  # so many would hide the curve
        style = {"color": "0.6", "markersize": 1, "elinewidth": 0.2, "zorder": 0.5}
    moved = y * sliced / fitted if has_counts(model) else y + sliced - fitted
    ax.errorbar(x, moved, errors, fmt=".", label=label, **style)


def _draw_function(ax: Any, along: _Slice, mean: Array, std: Array) -> None:
    """Draw the function's band. That of a rate is log-normal, and so stays above zero."""
    if not has_counts(along.model):
        band(ax, along.points, mean, std, "C0", "function, 95%")
        return
    log_variance = np.log1p((std / mean) ** 2)
    median, factor = mean * np.exp(-log_variance / 2), np.exp(NORMAL_95 * np.sqrt(log_variance))
    band_between(ax, along.points, mean, median / factor, median * factor, "C0", "rate, 95%")


def _draw_observations(ax: Any, along: _Slice) -> None:
    """Draw the interval of a new observation. A count is taken at the median exposure, and shown as a rate."""
    model, label = along.model, "new observation, 95%"
    if has_counts(model):
        exposure = float(np.median(np.asarray(model.observations_.exposure)))
        ends = np.array(model.predict_interval(along.rows, exposure=exposure)) / exposure
        label += f" at an exposure of {exposure:.3g}" * (exposure != 1)
    elif np.any(model.noise_variance_):
        ends = np.array(model.predict_interval(along.rows))
    else:
        return
    ax.plot(along.points, along.of_output(ends[0]), "C0:", label=label)
    ax.plot(along.points, along.of_output(ends[1]), "C0:")


def fit(
    model: GPRegressor | Evidence | Comparison,
    x: ArrayLike | None = None,
    column: int = 0,
    at: ArrayLike | None = None,
    output: int = 0,
    ax: Any = None,
) -> Figure:
    """Draw a Gaussian process's mean and 95% band along one input, with the data and a new observation's interval.

    The region outside the data is shaded. With several inputs the picture is a slice, and each datum is moved along the
    fitted surface to that slice, so that its distance from the curve is its residual. Counts are divided by their
    exposures.

    Parameters
    ----------
    model : GPRegressor, Evidence or Comparison
        A model that was fitted on rows of features. The band of the other two includes the uncertainty of the
        hyperparameters and of the model, and a new observation's interval is then not drawn.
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
    along = _Slice(model, x, column, at, output)
    ax = one_panel(ax)
    _draw_function(ax, along, *along.moments(along.rows))
    if along.model.observations_.operator is None:
        if not along.is_averaged:
            _draw_observations(ax, along)
        _draw_data(ax, along)
    along.finish(ax, "rate" if has_counts(along.model) else "y")
    ax.legend(fontsize="small")
    return ax.figure


def components(
    model: GPRegressor,
    x: ArrayLike | None = None,
    column: int = 0,
    at: ArrayLike | None = None,
    output: int = 0,
    names: Sequence[str] | None = None,
) -> Figure:
    """Draw each named term of a Gaussian process along one input, with its 95% band.

    Parameters
    ----------
    model : GPRegressor
        A model whose kernel has terms that `Kernel.named` has named.
    x : array-like, optional
        The values of the input at which to draw. By default they reach a quarter of the data's range past each end.
    column : int, default=0
        The input that varies.
    at : array-like of shape (n_features,), optional
        The row at which the other inputs are held. By default they are at their medians.
    output : int, default=0
        Which of several outputs or latent functions to draw.
    names : sequence of str, optional
        The terms to draw, as `predict_component` takes them. By default these are all of them, after the prior mean if
        that is not a known constant.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each term. Under a Poisson likelihood they are terms of the rate's logarithm.
    """
    along = _Slice.of_one_model(model, x, column, at, output)
    if names is None:
        names = component_names(model)
        if not (model.mean_parameters_ or callable(model.given_["mean"])):
            names = names[1:]
    chosen = [names] if isinstance(names, str) else names
    figure, axes = panels(len(chosen), 1, width=6.4, height=2.0, sharex=True)
    for ax, name in zip(axes.flat, chosen, strict=True):
        mean, std = map(along.of_output, along.model.predict_component(along.rows, name, return_std=True))
        band(ax, along.points, mean, std, "C0", None)
        along.finish(ax, literal(name))
        ax.label_outer()
    return figure


def derivative(
    model: GPRegressor,
    x: ArrayLike | None = None,
    column: int = 0,
    at: ArrayLike | None = None,
    output: int = 0,
    ax: Any = None,
) -> Figure:
    """Draw the derivative of a Gaussian process by one input, along that input, with its 95% band.

    Parameters
    ----------
    model : GPRegressor
        A model whose kernel is smooth enough to differentiate.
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
        The figure that holds the panel. Under a Poisson likelihood the derivative is that of the rate's logarithm.
    """
    along = _Slice.of_one_model(model, x, column, at, output)
    mean, std = (along.of_output(own[:, column]) for own in along.model.predict_gradient(along.rows, return_std=True))
    ax = one_panel(ax)
    band(ax, along.points, mean, std, "C0", "derivative, 95%")
    ax.axhline(0, color="0.6", linewidth=0.8)
    along.finish(ax, f"d {'ln rate' if has_counts(model) else 'y'} / d {along.name}")
    ax.legend(fontsize="small")
    return ax.figure
