"""A Gaussian process over two inputs, as maps of its mean and its spread."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.globe import globe_columns
from widekern.kernels.rows import column_positions
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.models.gp.intervals import has_counts
from widekern.models.gp.regressor import GPRegressor
from widekern.plots.canvas import FEW_ROWS, panels
from widekern.plots.shown import Shown

RESOLUTION = 200
_MOST_ELONGATED = 4.0  # beyond this ratio of their ranges, two inputs are taken to have different units


def _unbroken(longitudes: Array) -> Array:
    """Move longitudes by whole turns, so that the map's edges fall in the widest gap between them."""
    around = np.sort(longitudes % 360)
    gaps = np.diff(around, append=around[0] + 360)
    if 360 - gaps.max() > np.ptp(longitudes) - 30:  # they are unbroken already, or go all the way round
        return longitudes
    west = (around[gaps.argmax()] + gaps.max() / 2 + 180) % 360 - 180
    return (longitudes - west) % 360 + west


def draw_maps(
    predict: Callable[[Array, Array], tuple[Array, Array]],
    places: Array,
    names: Sequence[str],
    titles: Sequence[str],
    *,
    is_lonlat: bool,
    resolution: int = RESOLUTION,
) -> Figure:
    """Draw the mean and the spread that `predict` gives for two coordinates, over the box that holds the places."""
    if is_lonlat:
        places = np.column_stack([_unbroken(places[:, 0]), places[:, 1]])
    low, high = places.min(axis=0), places.max(axis=0)
    if np.any(low == high):
        raise InputError(f"a map needs two inputs that vary, but {names[int(np.argmax(low == high))]} does not")
    x, y = np.linspace(low, high, 2 * resolution + 1)[1::2].T  # the middles of the pixels
    layers = predict(np.tile(x, resolution), np.repeat(y, resolution))
    aspect = 1 / math.cos(math.radians(y.mean())) if is_lonlat else 1.0
    shape = aspect * (high - low)[1] / (high - low)[0]
    is_to_scale = is_lonlat or 1 / _MOST_ELONGATED <= shape <= _MOST_ELONGATED
    height = 0.8 + 3.4 * np.clip(shape if is_to_scale else 0.8, 0.3, 1.4)
    figure, axes = panels(1, 2, 4.8, height, sharey=True)
    figure.set_layout_engine("compressed")
    style: dict[str, Any] = {"extent": (low[0], high[0], low[1], high[1]), "aspect": aspect if is_to_scale else "auto"}
    for ax, values, title, colours in zip(axes.flat, layers, titles, ("viridis", "magma"), strict=True):
        figure.colorbar(ax.imshow(values.reshape(resolution, -1), colours, origin="lower", **style), ax=ax)
        ax.set(title=title, xlabel=names[0])
    axes[0, 0].set(ylabel=names[1])
    if len(places) <= FEW_ROWS:
        axes[0, 1].plot(*places.T, ".", color="white", markersize=2, scalex=False, scaley=False)
    return figure


def surface(
    model: GPRegressor | Evidence | Comparison,
    columns: Sequence[int] | None = None,
    at: ArrayLike | None = None,
    output: int = 0,
    resolution: int = RESOLUTION,
) -> Figure:
    """Draw a Gaussian process over two inputs, as a map of its mean beside one of its standard deviation.

    The maps span the training rows, which are marked if there are at most 1,000. A model of longitude and latitude is
    drawn with distances true at the middle of the map, and in one piece across the date line.

    Parameters
    ----------
    model : GPRegressor, Evidence or Comparison
        A model that was fitted on rows of features. The spread of the other two includes the uncertainty of the
        hyperparameters and of the model.
    columns : pair of int, optional
        The inputs that run across and up. By default they are the longitude and the latitude, or else the first two.
    at : array-like of shape (n_features,), optional
        The row at which the other inputs are held. By default they are at their medians.
    output : int, default=0
        Which of several outputs or latent functions to draw.
    resolution : int, default=200
        The number of pixels along each side, up to 2,000.

    Returns
    -------
    matplotlib.figure.Figure
        The two panels, each with its colour bar. The spread is that of the function, without the noise.
    """
    shown = Shown(model, at, output)
    check_integer("resolution", resolution, 2, 2000)
    X = shown.model.X_train_
    if X.shape[1] < 2:
        raise InputError("a map needs two inputs; draw a model of one with `plots.fit`")
    of_globe = globe_columns(shown.model.kernel_, X.shape[1])
    chosen = (column_positions((of_globe or (0, 1)) if columns is None else columns, X) % X.shape[1]).tolist()
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise InputError(f"columns must be the positions of two different inputs; got {columns!r}")

    def predict(across: Array, up: Array) -> tuple[Array, Array]:
        rows = np.tile(shown.at, (len(across), 1))
        rows[:, chosen] = np.column_stack([across, up])
        return shown.moments(rows)

    is_lonlat, names = chosen == of_globe, list(map(shown.name_of, chosen))
    if is_lonlat and shown.names is None:
        names = ["longitude", "latitude"]
    titles = "mean rate" if has_counts(shown.model) else "mean", "standard deviation"
    return draw_maps(predict, X[:, chosen], names, titles, is_lonlat=is_lonlat, resolution=resolution)
