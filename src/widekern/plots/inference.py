"""The posterior over hyperparameters, and over models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from widekern._errors import InputError
from widekern._types import Array
from widekern.models.gp.evidence import Comparison, Evidence
from widekern.plots.canvas import literal, one_panel, panels

_MOST_PAIRED = 5
_COLUMNS = 4


def _labelled_draws(evidence: Evidence, names: Sequence[str] | None) -> dict[str, Array]:
    """Return the draws of each scalar under a short label. Positive hyperparameters are given as logarithms."""
    endings = [name.rpartition("__")[2] for name in evidence.samples]
    series: dict[str, Array] = {}
    for name in evidence.samples if names is None else names:
        if name not in evidence.samples:
            raise InputError(f"{name!r} is not among the free hyperparameters: {', '.join(evidence.samples)}")
        draws = evidence.samples[name]
        ending = name.rpartition("__")[2]
        short_name = ending if endings.count(ending) == 1 else name.replace("kernel__", "")
        for index, column in enumerate(draws.reshape(len(draws), -1).T):
            label = f"{short_name}[{index}]" if draws.ndim > 1 else short_name
            if evidence.positive[name]:
                series[f"log10 {label}"] = np.log10(column)
            else:
                series[label] = column
    if not series:
        raise InputError("this model has no free hyperparameters")
    return series


def _draw_histogram(ax: Any, draws: Array) -> None:
    ax.hist(draws, bins=20, density=True, color="C0")
    ax.set_yticks([])


def _histograms(series: dict[str, Array]) -> Figure:
    """Return a figure with a histogram of each series."""
    figure, axes = panels(math.ceil(len(series) / _COLUMNS), _COLUMNS, width=2.4, height=2.2)
    for ax, (label, draws) in zip(axes.flat, series.items(), strict=False):
        _draw_histogram(ax, draws)
        ax.set_xlabel(label)
    return figure


def _corner(series: dict[str, Array]) -> Figure:
    """Return a figure with histograms on the diagonal, and each pair of series below it."""
    count = len(series)
    width, height = (2.4, 2.2) if count > 1 else (5.0, 3.5)
    figure, axes = panels(count, count, width, height)
    labels = list(series)
    for row, label in enumerate(labels):
        _draw_histogram(axes[row, row], series[label])
        for column, other in enumerate(labels[:row]):
            axes[row, column].sharex(axes[column, column])
            axes[row, column].plot(series[other], series[label], ".", color="C0", markersize=3, alpha=0.4)
        axes[-1, row].set_xlabel(label)
        if row:
            axes[row, 0].set_ylabel(label)
    return figure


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
    series = _labelled_draws(evidence, names)
    figure = _corner(series) if len(series) <= _MOST_PAIRED else _histograms(series)
    for ax in figure.axes:
        ax.xaxis.set_major_locator(MaxNLocator(4))
        if not ax.has_data():
            ax.remove()
    return figure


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
