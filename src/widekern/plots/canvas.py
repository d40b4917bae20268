"""Figures and panels, without pyplot's global state or a display."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from widekern._types import Array
from widekern.analysis.scoring import NORMAL_95

FEW_ROWS = 1000
"""More rows than this would hide a curve or a map, if they were drawn boldly on top of it."""
_MOST_ROWS = 20_000


def thinned(rows: Array, label: str) -> tuple[Array, str]:
    """Return these positions or, if they are too many to draw, a sample of them and a label that says so."""
    if len(rows) <= _MOST_ROWS:
        return rows, label
    return np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False), f"{_MOST_ROWS:,} of the {label}"


def panels(rows: int, columns: int, width: float = 3.4, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    """Return a new figure and its two-dimensional array of panels, each of this size in inches."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def one_panel(ax: Any, width: float = 6.4, height: float = 4.0) -> Any:
    """Return `ax`, or if that is None the only panel of a new figure."""
    return panels(1, 1, width, height)[1][0, 0] if ax is None else ax


def literal(text: object) -> str:
    """Escape a name, so that Matplotlib does not read it as a formula."""
    return str(text).replace("$", r"\$")


def band_between(ax: Any, x: Array, middle: Array, low: Array, high: Array, colour: str, label: str | None) -> None:
    """Draw a curve with a band about it."""
    ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0, label=label)
    ax.plot(x, middle, color=colour)


def band(ax: Any, x: Array, mean: Array, std: Array, colour: str, label: str | None) -> None:
    """Draw a mean with its 95% band."""
    band_between(ax, x, mean, mean - NORMAL_95 * std, mean + NORMAL_95 * std, colour, label)
