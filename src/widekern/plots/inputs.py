"""Pictures of which inputs matter to a table's model, and of what each one does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from widekern.models.tables.columns import Column
from widekern.models.tables.effects import LEADING_INPUTS, Effect, most_moved_classes
from widekern.models.tables.frames import find_all
from widekern.models.tables.model import TableModel
from widekern.plots.canvas import band_between, literal, panels

_PANELS_ACROSS = 3
_MOST_BARS = 12
_MOST_CATEGORIES = 12
_MOST_CLASSES = 5
_LONGEST_LABEL = 20
_LETTERS_ACROSS = 30


def effects(model: TableModel, columns: str | Sequence[str] | None = None) -> Figure:
    """Draw the importance of a `TableModel`'s inputs, and then the effect of each with its 95% band.

    Parameters
    ----------
    model : TableModel
        A fitted model.
    columns : str or list of str, optional
        The inputs whose effects to draw. By default, the five that matter most.

    Returns
    -------
    matplotlib.figure.Figure
        The figure. The effects share one scale, so that their sizes can be compared.
    """
    importances = model.importances()
    names = find_all({name: np.empty(0) for name in importances}, columns) or list(importances)[:LEADING_INPUTS]
    return draw_effects(model, importances, {name: model.effect(name) for name in names})


def draw_effects(model: TableModel, importances: Mapping[str, float], found: Mapping[str, Effect]) -> Figure:
    """Draw importances and effects that have been computed."""
    count = 1 + len(found)
    across = 2 if count == 4 else min(count, _PANELS_ACROSS)
    figure, grid = panels(-(-count // across), across, height=3.0)
    bars, *axes = grid.flat[:count]
    for spare in grid.flat[count:]:
        spare.remove()
    target = literal(model.layout_.target.name)
    names = list(importances)[:_MOST_BARS][::-1]
    bars.barh(range(len(names)), [importances[name] for name in names], tick_label=list(map(_short, names)))
    bars.set(xlabel=f"importance, in {target if model.classes_ is None else 'probability'}")
    columns = {column.name: column for column in model.columns_}
    curves = _curves(model, list(found.values()))
    for ax, (name, effect) in zip(axes, found.items(), strict=True):
        ax.sharey(axes[0])
        for position, (label, index) in enumerate(curves.items()):
            own = Effect(effect.values, *(part.reshape(len(part), -1)[:, index] for part in effect[1:]))
            _draw_effect(ax, columns[name], own, f"C{position}", label, 0.12 * (position - (len(curves) - 1) / 2))
        ax.set(xlabel=literal(name), ylabel=f"average {next(iter(curves)) if len(curves) == 1 else 'probability'}")
    if len(curves) > 1:
        axes[0].legend(fontsize="x-small", title=target, title_fontsize="x-small")
    return figure


def _curves(model: TableModel, found: Sequence[Effect]) -> dict[str, int]:
    """Return the label of each curve, with its index among the classes. Of two classes, one says it all."""
    if model.classes_ is None:
        return {literal(model.layout_.target.name): 0}
    if len(model.classes_) == 2:
        return {f"probability of {_short(model.classes_[1])}": 1}
    return {literal(model.classes_[k]): int(k) for k in sorted(most_moved_classes(found)[:_MOST_CLASSES])}


def _draw_effect(ax: Any, column: Column, effect: Effect, colour: str, label: str, shift: float) -> None:
    """Draw one curve, or a point for each category. `shift` moves those points aside from other classes'."""
    if column.kind != "category":
        band_between(ax, *effect, colour, label)
        if column.kind == "date":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        elif column.log:
            ax.set(xscale="log")
        else:
            ax.locator_params(axis="x", nbins=5)
        return
    values, mean, low, high = (part[:_MOST_CATEGORIES] for part in effect)
    places = np.arange(len(values))
    ax.errorbar(places + shift, mean, [mean - low, high - mean], fmt="o", markersize=4, color=colour, label=label)
    labels = [_short(value or "(blank)") for value in values]
    slant = {"rotation": 40, "ha": "right"} if len(labels) * max(map(len, labels)) > _LETTERS_ACROSS else {}
    ax.set_xticks(places, labels, fontsize="small", **slant)
    ax.set(xlim=(-0.5, len(values) - 0.5))


def _short(name: object) -> str:
    text = str(name)
    return literal(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "...")
