"""Depth, and finite networks beside their limit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widekern import analysis
from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.base import without_feature_names
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import band, one_panel, panels

_DEEPEST = 100
_LAYERS_DRAWN = 40


def correlation_map(
    activation: Any = "tanh", weight_variances: Sequence[float] = (1.0, 2.0, 4.0), bias_variance: float = 0.1
) -> Figure:
    """Draw how one layer maps the correlation of two inputs, and how depth moves two orthogonal inputs together.

    Parameters
    ----------
    activation : str, layer or callable, default="tanh"
        The activation, as for `analysis.signal_propagation`.
    weight_variances : sequence of float, default=(1.0, 2.0, 4.0)
        One curve is drawn for each.
    bias_variance : float, default=0.1
        The variance of each layer's biases.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels: the map with its fixed point, and the correlation at each layer.
    """
    figure, ((left, right),) = panels(1, 2, width=4.4, height=3.8)
    grid = np.linspace(0, 1, 401)
    left.plot(grid, grid, "--", color="0.6")
    for weight in weight_variances:
        mapped = analysis.correlation_map(grid, activation, weight, bias_variance)
        state = analysis.signal_propagation(activation, weight, bias_variance)
        (line,) = left.plot(grid, mapped, label=f"weight variance {weight:g}: {state.phase}")
        left.plot(state.correlation, state.correlation, "o", color=line.get_color(), clip_on=False)
        path = [0.0]
        for _ in range(_LAYERS_DRAWN):
            path.append(float(np.interp(path[-1], grid, mapped)))
        right.plot(path, label=f"depth scale {state.correlation_depth:.3g}")
    left.set(xlabel="correlation before a layer", ylabel="correlation after it", xlim=(0, 1), ylim=(0, 1))
    right.set(xlabel="layer", ylabel="correlation", ylim=(0, 1.02))
    for ax in left, right:
        ax.legend(fontsize="small", loc="lower right")
    return figure


def phase_diagram(
    activation: Any = "tanh",
    weight_variances: ArrayLike | None = None,
    bias_variances: ArrayLike | None = None,
    ax: Any = None,
) -> Figure:
    """Draw the depth over which inputs stay distinguishable, on a grid of variances, with the critical line.

    Parameters
    ----------
    activation : str, layer or callable, default="tanh"
        The activation, as for `analysis.signal_propagation`.
    weight_variances : array-like, optional
        The horizontal axis. By default it has 36 values from 0.5 to 4.
    bias_variances : array-like, optional
        The vertical axis. By default it has 20 values from 0.01 to 1.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the panel and its colour bar.
    """
    weights = (
        np.linspace(0.5, 4, 36) if weight_variances is None else finite_array("weight_variances", weight_variances)
    )
    biases = np.linspace(0.01, 1, 20) if bias_variances is None else finite_array("bias_variances", bias_variances)
    depths = [[analysis.signal_propagation(activation, w, b).correlation_depth for w in weights] for b in biases]
    ax = one_panel(ax)
    mesh = ax.pcolormesh(weights, biases, np.clip(depths, 1, _DEEPEST), norm=LogNorm(1, _DEEPEST), shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label="depth scale of correlations, in layers", extend="both")
    ax.plot(analysis.critical_line(biases, activation), biases, color="C3", label="critical line", scalex=False)
    ax.set(xlabel="weight variance", ylabel="bias variance")
    ax.legend(fontsize="small", loc="upper left")
    return ax.figure


def ensemble_comparison(model: GPRegressor, x: ArrayLike, ensembles: Mapping[tuple[int, float], Array]) -> Figure:
    """Draw a Gaussian process's 95% band beside those of ensembles of finite networks.

    Parameters
    ----------
    model : GPRegressor
        A model that was fitted on one input.
    x : array-like of shape (n_points,)
        The points at which the ensembles predicted.
    ensembles : dict
        For each pair (width, penalty), the result of `analysis.replica_ensemble` at `x`.

    Returns
    -------
    matplotlib.figure.Figure
        A grid of panels, with a row for each width and a column for each penalty.
    """
    points = finite_array("x", x).ravel()
    if not ensembles or any(np.shape(members)[1:] != points.shape for members in ensembles.values()):
        raise InputError("each ensemble needs a row for each network and a column for each point of x")
    mean, std = without_feature_names(model).predict(points[:, None], return_std=True)
    widths = sorted({width for width, _ in ensembles})
    penalties = sorted({penalty for _, penalty in ensembles})
    figure, axes = panels(len(widths), len(penalties), sharex=True, sharey=True)
    for (width, penalty), members in ensembles.items():
        ax = axes[widths.index(width), penalties.index(penalty)]
        band(ax, points, mean, std, "C0", "Gaussian process")
        band(ax, points, members.mean(axis=0), members.std(axis=0), "C1", "network ensemble")
        ax.plot(points, members[:3].T, color="C1", linewidth=0.5)
        if model.observations_.operator is None:
            ax.plot(model.X_train_[:, 0], model.observations_.y, ".", color="black", markersize=3)
        ax.set(title=f"width {width}, penalty {penalty:g}", ylim=(np.min(mean - 3 * std), np.max(mean + 3 * std)))
    next(ax for ax in axes.flat if ax.has_data()).legend(fontsize="small")
    return figure
