"""Generalisation, and learned activations."""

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
    """Measured generalisation gaps and their bounds against m, with a colour for each lambda.

    The axis is linear near zero, since a measured gap can be negative.
    """
    ax, ordered = one_panel(ax), sorted(reports, key=lambda report: report.m)
    if not ordered:
        raise InputError("there are no reports to draw")
    for k, name in enumerate(sorted({f"{report.penalty:.3g}" for report in ordered}, key=float)):
        m, gap, error, bound = np.array(
            [(r.m, r.gap, r.standard_error, r.bound) for r in ordered if f"{r.penalty:.3g}" == name]
        ).T
        ax.errorbar(m, gap, error, fmt="o-", color=f"C{k}", markersize=4, label=rf"gap, $\lambda$ = {name}")
        ax.plot(m, bound, "x--", color=f"C{k}", label="its bound")
    ax.set_yscale("symlog", linthresh=0.01)
    ax.set(xscale="log", xlabel="training examples, m", ylabel="held-out less training log loss")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax.figure


def learned_activation(kernel: Hermite, signs: ArrayLike = 1.0) -> Figure:
    """A fitted `kernels.Hermite`: its coefficients, and the activation that they imply with these signs."""
    if not isinstance(kernel, Hermite):
        raise InputError(f"this plot needs a kernels.Hermite, such as a fitted model's kernel_; got {kernel!r}")
    figure, ((left, right),) = panels(1, 2, width=4.0, height=3.2)
    degrees, z = np.arange(len(kernel.coefficients)), np.linspace(-2.5, 2.5, 201)
    left.bar(degrees, kernel.coefficients)
    left.set(xlabel="power of the correlation", ylabel="coefficient", xticks=degrees[:: -(-len(degrees) // 12)])
    right.plot(z, kernel.activation(z, signs))
    right.set(xlabel="pre-activation", ylabel="implied activation")
    return figure
