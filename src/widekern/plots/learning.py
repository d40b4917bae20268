"""Generalisation, and learned activations."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern.analysis.generalisation import Stability
from widekern.kernels import Hermite
from widekern.plots.canvas import one_panel, panels


def stability(reports: Iterable[Stability], ax: Any = None) -> Figure:
    """Draw measured generalisation gaps and their bounds against the number of training examples.

    Each penalty has its own colour. The vertical axis is linear near zero, since a measured gap can be negative.

    Parameters
    ----------
    reports : iterable of Stability
        Results of `analysis.stability`, in any order.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the panel.
    """
    ordered = sorted(reports, key=lambda report: report.m)
    if not ordered:
        raise InputError("there are no reports to draw")
    ax = one_panel(ax)
    for index, penalty in enumerate(sorted({f"{report.penalty:.3g}" for report in ordered}, key=float)):
        group = [report for report in ordered if f"{report.penalty:.3g}" == penalty]
        sizes = [report.m for report in group]
        gaps = [report.gap for report in group]
        errors = [report.standard_error for report in group]
        ax.errorbar(
            sizes, gaps, errors, fmt="o-", color=f"C{index}", markersize=4, label=rf"gap, $\lambda$ = {penalty}"
        )
        ax.plot(sizes, [report.bound for report in group], "x--", color=f"C{index}", label="its bound")
    ax.set_yscale("symlog", linthresh=0.01)
    ax.set(xscale="log", xlabel="training examples, m", ylabel="held-out less training log loss")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax.figure


def learned_activation(kernel: Hermite, signs: ArrayLike = 1.0) -> Figure:
    """Draw the coefficients of a Hermite kernel, and the activation that they imply.

    Parameters
    ----------
    kernel : kernels.Hermite
        The kernel, such as a fitted model's `kernel_`.
    signs : float or array-like, default=1.0
        The sign of each term of the activation. The kernel fixes only their squares.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels: the coefficients and the activation.
    """
    if not isinstance(kernel, Hermite):
        raise InputError(f"this plot needs a kernels.Hermite, such as a fitted model's kernel_; got {kernel!r}")
    figure, ((left, right),) = panels(1, 2, width=4.0, height=3.2)
    degrees = np.arange(len(kernel.coefficients))
    z = np.linspace(-2.5, 2.5, 201)
    left.bar(degrees, kernel.coefficients)
    left.set(xlabel="power of the correlation", ylabel="coefficient", xticks=degrees[:: math.ceil(len(degrees) / 12)])
    right.plot(z, kernel.activation(z, signs))
    right.set(xlabel="pre-activation", ylabel="implied activation")
    return figure
