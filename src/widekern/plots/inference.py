"""The posterior over hyperparameters, and over models."""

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


def _series(evidence: Evidence, names: Sequence[str] | None) -> dict[str, Array]:
    series: dict[str, Array] = {}
    positive = {free.name: free.guess.positive for free in evidence._objective.space.free}
    endings = [name.rpartition("__")[2] for name in positive]
    for name in positive if names is None else names:
        if name not in positive:
            raise InputError(f"{name!r} is not among the free hyperparameters: {', '.join(positive)}")
        draws, ending = evidence.samples[name], name.rpartition("__")[2]
        short = ending if endings.count(ending) == 1 else name.replace("kernel__", "")
        for k, column in enumerate(draws.reshape(len(draws), -1).T):
            label = f"{short}[{k}]" if draws.ndim > 1 else short
            series |= {f"log10 {label}": np.log10(column)} if positive[name] else {label: column}
    if not series:
        raise InputError("this model has no free hyperparameters")
    return series


def hyperparameter_posterior(evidence: Evidence, names: Sequence[str] | None = None) -> Figure:
    """A histogram of each hyperparameter's posterior, and for up to five, each pair against each other."""
    series = _series(evidence, names)
    count, paired = len(series), len(series) <= _MOST_PAIRED
    figure, axes = panels(
        *((count, count) if paired else (-(-count // 4), 4)),
        width=2.4 if count > 1 else 5,
        height=2.2 if count > 1 else 3.5,
    )
    for i, (label, draws) in enumerate(series.items()):
        own = axes[i, i] if paired else axes.flat[i]
        own.hist(draws, bins=20, density=True, color="C0")
        own.set(yticks=[], xlabel=label if not paired or i == count - 1 else None)
        for j, (other_label, other) in enumerate(list(series.items())[: i * paired]):
            axes[i, j].sharex(axes[j, j])
            axes[i, j].plot(other, draws, ".", color="C0", markersize=3, alpha=0.4)
            axes[i, j].set(xlabel=other_label if i == count - 1 else None, ylabel=None if j else label)
    for ax in axes.flat:
        ax.xaxis.set_major_locator(MaxNLocator(4))
        if not ax.has_data():
            ax.remove()
    return figure


def model_evidence(comparison: Comparison, ax: Any = None) -> Figure:
    """Each model's log evidence below the best one's, with its error and its posterior probability."""
    items = comparison.evidences
    ax, values = one_panel(ax, height=1.2 + 0.4 * len(items)), np.array([item.log_evidence for item in items.values()])
    places = np.arange(len(items))
    ax.axvline(0, color="0.8", zorder=0)
    ax.errorbar(values - values.max(), places, xerr=[item.error for item in items.values()], fmt="o", capsize=3)
    ax.set_yticks(places, [f"{literal(name)}  (p = {comparison.probabilities[name]:.2g})" for name in items])
    ax.set(xlabel="log evidence, relative to the highest", ylim=(len(items) - 0.5, -0.5))
    return ax.figure
