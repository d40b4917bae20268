"""The posterior over hyperparameters, and over models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.plots.canvas import literal, one_panel, panels

_MOST_PAIRED = 5
_MOST_IN_CORNER = 12
_COLUMNS = 4
_BINS = 20


class _Series(NamedTuple):
    """The draws of one number."""

    draws: Array
    is_positive: bool


def _series(evidence: Evidence, names: Sequence[str] | None) -> dict[str, _Series]:
    """Return the draws of each scalar, under its short name or else as little of its nested name as tells it apart."""
    endings = [name.rpartition("__")[2] for name in evidence.samples]
    nested_names = {short: nested for nested, short in evidence.short_names.items()}
    series = {}
    for given in evidence.samples if names is None else [names] if isinstance(names, str) else names:
        name = nested_names.get(given, given)
        if name not in evidence.samples:
            known = ", ".join(evidence.short_names.get(own, own) for own in evidence.samples)
            raise InputError(f"{name!r} is not among the free hyperparameters: {known}")
        draws, ending = evidence.samples[name], name.rpartition("__")[2]
        label = evidence.short_names.get(name) or (
            ending if endings.count(ending) == 1 else name.replace("kernel__", "")
        )
        for index, column in enumerate(draws.reshape(len(draws), -1).T):
            series[literal(label) + f"[{index}]" * (draws.ndim > 1)] = _Series(column, evidence.positive[name])
    if not series:
        raise InputError("this model has no free hyperparameters")
    return series


def _draw_histogram(ax: Any, series: _Series) -> None:
    """Draw the density of the draws. On a logarithmic axis it is that of their logarithm."""
    if series.is_positive:
        density, edges = np.histogram(np.log10(series.draws), _BINS, density=True)
        ax.stairs(density, 10**edges, fill=True, color="C0")
        ax.set_xscale("log")
    else:
        ax.hist(series.draws, bins=_BINS, density=True, color="C0")
    ax.set_yticks([])


def _histograms(series: dict[str, _Series]) -> Figure:
    """Return a figure with a histogram of each series."""
    figure, axes = panels(math.ceil(len(series) / _COLUMNS), _COLUMNS, width=2.4, height=2.2)
    for ax, (label, draws) in zip(axes.flat, series.items(), strict=False):
        _draw_histogram(ax, draws)
        ax.set_xlabel(label)
    return figure


def _corner(series: dict[str, _Series]) -> Figure:
    """Return a figure with histograms on the diagonal, and each pair of series below it."""
    count = len(series)
    width, height = (2.4, 2.2) if count > 1 else (5.0, 3.5)
    figure, axes = panels(count, count, width, height)
    labels = list(series)
    for row, label in enumerate(labels):
        _draw_histogram(axes[row, row], series[label])
        for column, other in enumerate(labels[:row]):
            axes[row, column].sharex(axes[column, column])
            axes[row, column].plot(series[other].draws, series[label].draws, ".", color="C0", markersize=3, alpha=0.4)
            axes[row, column].set_yscale("log" if series[label].is_positive else "linear")
        axes[-1, row].set_xlabel(label)
        if row:
            axes[row, 0].set_ylabel(label)
    return figure


def _tidied(figure: Figure) -> Figure:
    """Remove the empty panels, and give the others few ticks. Those of a narrow logarithmic axis are evenly spaced."""
    for ax in figure.axes:
        for axis in ax.xaxis, ax.yaxis:
            low, high = axis.get_view_interval()
            if axis.get_scale() == "log":
                axis.set_minor_locator(NullLocator())
                if high < 100 * low:
                    axis.set_major_locator(MaxNLocator(3))
                    axis.set_major_formatter(StrMethodFormatter("{x:.8g}"))
            elif axis is ax.xaxis:
                axis.set_major_locator(MaxNLocator(4))
        if not ax.has_data():
            ax.remove()
    return figure


def corner(evidence: Evidence, names: Sequence[str] | None = None) -> Figure:
    """Draw a corner plot: each hyperparameter's posterior on the diagonal, and each pair of them below it.

    Parameters
    ----------
    evidence : Evidence
        The result of `widekern.evidence`.
    names : sequence of str, optional
        The hyperparameters to draw, by their short or nested names. By default all the free ones are drawn. The limit
        is 12 numbers.

    Returns
    -------
    matplotlib.figure.Figure
        The panels, which show the values of `evidence.samples`. Positive hyperparameters have logarithmic axes.
    """
    series = _series(evidence, names)
    if len(series) > _MOST_IN_CORNER:
        raise InputError(f"a corner plot shows at most {_MOST_IN_CORNER} numbers, not {len(series)}; choose with names")
    return _tidied(_corner(series))


def hyperparameter_posterior(evidence: Evidence, names: Sequence[str] | None = None) -> Figure:
    """Draw a histogram of each hyperparameter's posterior and, for up to five, each pair against each other.

    Parameters
    ----------
    evidence : Evidence
        The result of `widekern.evidence`.
    names : sequence of str, optional
        The hyperparameters to draw, as `evidence.samples` names them. By default all the free ones are drawn.

    Returns
    -------
    matplotlib.figure.Figure
        The panels. Positive hyperparameters are shown by their logarithms to base 10.
    """
    series = {
        "log10 " * own.is_positive + label: _Series(np.log10(own.draws) if own.is_positive else own.draws, False)
        for label, own in _series(evidence, names).items()
    }
    return _tidied(_corner(series) if len(series) <= _MOST_PAIRED else _histograms(series))


def model_evidence(comparison: Comparison, ax: Any = None) -> Figure:
    """Draw how far each model's log evidence lies below the highest, with its error and posterior probability.

    Parameters
    ----------
    comparison : Comparison
        The result of `widekern.compare`.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, with the most probable model at the top.
    """
    items = comparison.evidences
    ax = one_panel(ax, height=1.2 + 0.4 * len(items))
    values = np.array([item.log_evidence for item in items.values()])
    places = np.arange(len(items))
    ax.axvline(0, color="0.8", zorder=0)
    ax.errorbar(values - values.max(), places, xerr=[item.error for item in items.values()], fmt="o", capsize=3)
    ax.set_yticks(places, [f"{literal(name)}  (p = {comparison.probabilities[name]:.2g})" for name in items])
    ax.set(xlabel="log evidence, relative to the highest", ylim=(len(items) - 0.5, -0.5))
    return ax.figure
