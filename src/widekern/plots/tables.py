"""Pictures of a table's model."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import NORMAL_95, Outcomes, outcomes, rmse
from widekern.models.tables.columns import features
from widekern.models.tables.frames import find
from widekern.models.tables.model import TableModel
from widekern.plots.canvas import band, literal, one_panel
from widekern.plots.predictions import draw_confidence, draw_coverage

KINDS = ("auto", "fit", "predicted", "calibration", "relevance", "confusion")
_POINTS, _BEYOND = 1200, 0.1
_MOST_BARS = 25
_MOST_ROWS = 1000
_MOST_CLASSES = 40


def suitable_kind(model: TableModel, kind: str) -> str:
    """What "auto" stands for. A kind that does not suit the model is refused."""
    check_choice("kind", kind, KINDS)
    quantities = any(column.kind != "category" for column in model.columns_)
    if model._classifies:
        kinds = ["confusion", "relevance", *(["calibration"] if hasattr(model.model_, "predict_proba") else [])]
    else:
        kinds = ["predicted", "calibration", "relevance"]
        if quantities:
            kinds.insert(0 if len(model.columns_) <= 2 else 1, "fit")
    if kind not in ("auto", *kinds):
        raise InputError(f"a {kind} plot does not suit this model; choose from {', '.join(kinds)}")
    return kinds[0] if kind == "auto" else kind


def table(model: TableModel, data: Any, kind: str = "auto", ax: Any = None) -> Figure:
    """A picture of a `TableModel` on a table that has the target; for an honest one, on rows that it has not seen.

    `kind` is "fit" (along the first number or date), "predicted" (against actual), "calibration", "relevance" (the
    loss when a column is shuffled), "confusion", or "auto".
    """
    result, kind, ax = outcomes(model, data), suitable_kind(model, kind), one_panel(ax, height=4.4)
    if kind == "fit":
        _fit(ax, model, data, result)
    elif kind == "predicted":
        _predicted(ax, model, result)
    elif kind == "relevance":
        _relevance(ax, model, result)
    elif kind == "confusion":
        _confusion(ax, model, result)
    elif result.scores is None:
        draw_confidence(ax, model.model_.predict_proba(result.features).max(axis=1), result.predicted == result.truth)
    else:
        draw_coverage(ax, result.scores)
    return ax.figure


def _fit(ax: Any, model: TableModel, data: Any, result: Outcomes) -> None:
    """The other columns are held at their typical values, and each row is moved along the fit to that slice."""
    along, cells = next(column for column in model.columns_ if column.kind != "category"), model._cells(data)
    own = along.read(cells)[np.array(cells.texts(find(cells.table, model.target))) != ""]
    shown = ~np.isnan(own)
    if not shown.any():
        raise InputError(f"no row has a value in {along.name!r} to draw along")
    forward, back = (np.log, np.exp) if along.log else (np.asarray, np.asarray)
    low, high = forward(own[shown].min()), forward(own[shown].max())
    x = back(np.linspace(low - _BEYOND * (high - low), high + _BEYOND * (high - low), _POINTS))

    def on_slice(points: Array) -> Array:
        return features(
            model.columns_, [points if c is along else np.full(len(points), c.typical) for c in model.columns_]
        )

    mean, std = model._predicted(on_slice(x), std=True)
    band(ax, x, mean, std, "C0", "prediction, 95%")
    sliced, truth, fitted = (
        model._predicted(on_slice(own[shown]), std=False),
        result.truth[shown],
        result.predicted[shown],
    )
    moved = truth * sliced / fitted if model.log_target_ else truth + sliced - fitted
    label = "data" if len(model.columns_) == 1 else "data, moved to typical values of the other columns"
    ax.plot(own[shown], moved, ".", color="black", markersize=4 if len(moved) < 500 else 1.5, label=label)
    ax.set(
        xlabel=literal(along.name),
        ylabel=literal(model.target),
        xscale="log" if along.log else "linear",
        xlim=(x[0], x[-1]),
    )
    ax.legend(fontsize="small")


def _predicted(ax: Any, model: TableModel, result: Outcomes) -> None:
    assert result.std is not None
    rows, target = slice(None, None, -(-len(result.truth) // _MOST_ROWS)), literal(model.target)
    ends = [result.truth.min(), result.truth.max()]
    ax.plot(ends, ends, "--", color="0.5")
    bars = NORMAL_95 * result.std[rows]
    ax.errorbar(
        result.truth[rows],
        result.predicted[rows],
        bars,
        fmt=".",
        ecolor="0.8",
        elinewidth=0.7,
        label="with 95% intervals",
    )
    ax.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")
    ax.legend(fontsize="small")


def _relevance(ax: Any, model: TableModel, result: Outcomes) -> None:
    random = np.random.default_rng(0)
    rows = random.permutation(len(result.truth))[:_MOST_ROWS]
    X, truth = result.features[rows], result.truth[rows]

    def loss(inputs: Array) -> float:
        predicted = model._predicted(inputs, std=False)
        return float(np.mean(predicted != truth)) if model._classifies else rmse(predicted - truth)

    rises, start, before = {}, 0, loss(X)
    for column in model.columns_:
        own, shuffled = slice(start, start + column.width), X.copy()
        shuffled[:, own] = X[random.permutation(len(X)), own]
        rises[literal(column.name)], start = loss(shuffled) - before, own.stop
    names = sorted(rises, key=rises.__getitem__)[-_MOST_BARS:]
    ax.barh(range(len(names)), [rises[name] for name in names], tick_label=names)
    ax.set(xlabel=f"rise in {'error rate' if model._classifies else 'RMSE'} when the column is shuffled")


def _confusion(ax: Any, model: TableModel, result: Outcomes) -> None:
    classes, indices = np.unique(
        np.concatenate([result.truth.astype(result.predicted.dtype.kind), result.predicted]), return_inverse=True
    )
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, tuple(indices.reshape(2, -1)), 1)
    ax.imshow(counts, cmap="Blues")
    if len(classes) <= _MOST_CLASSES:
        for (i, j), count in np.ndenumerate(counts):
            ax.text(j, i, count, ha="center", va="center", color="white" if count > counts.max() / 2 else "black")
        ax.set_xticks(range(len(classes)), map(literal, classes), rotation=30, ha="right")
        ax.set_yticks(range(len(classes)), map(literal, classes))
    ax.set(xlabel=f"predicted {literal(model.target)}", ylabel=f"actual {literal(model.target)}")
