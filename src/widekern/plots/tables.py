"""Pictures of a table's model."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.scoring import Outcomes, are_inside, intervals, outcomes, rmse
from widekern.kernels.globe import POLE
from widekern.models.gp.intervals import has_counts
from widekern.models.tables.layout import Reader, Rows
from widekern.models.tables.measurements import in_quadrature
from widekern.models.tables.model import TableModel
from widekern.models.tables.predictions import predict_bounds, predict_probabilities, predict_values, predict_with_std
from widekern.plots.canvas import FEW_ROWS, band_between, literal, one_panel, thinned
from widekern.plots.inputs import effects
from widekern.plots.predictions import draw_confidence, draw_coverage
from widekern.plots.surfaces import draw_maps

KINDS = ("auto", "fit", "map", "predicted", "calibration", "relevance", "confusion", "effects")

_CURVE_POINTS = 1200
_MARGIN = 0.1  # of the data's range, on each side
_MANY_POINTS = 500
_MOST_BARS = 25
_MOST_ROWS = 1000
_MOST_CLASSES = 40


def _map_inputs(model: TableModel) -> list[int]:
    """Return the positions of the longitude and the latitude, or else of the first two numbers or dates, or none."""
    names = [column.name for column in model.columns_]
    numeric = [k for k, column in enumerate(model.columns_) if column.kind != "category"]
    return list(map(names.index, model.layout_.lonlat)) or (numeric[:2] if len(numeric) > 1 else [])


def suitable_kind(model: TableModel, kind: str) -> str:
    """Return the kind of picture that "auto" stands for, and refuse a kind that does not suit the model."""
    check_choice("kind", kind, KINDS)
    if model.classes_ is not None:
        kinds = [
            "confusion",
            "relevance",
            "effects",
            *(["calibration"] if hasattr(model.model_, "predict_proba") else []),
        ]
    else:
        kinds = ["predicted", "calibration", "relevance", "effects"]
        if any(column.kind != "category" for column in model.columns_):
            kinds.insert(0 if len(model.columns_) <= 2 else 1, "fit")
        if _map_inputs(model):
            has_two_numbers = [column.kind for column in model.columns_] == ["number"] * 2
            is_map = model.layout_.lonlat or (has_two_numbers and model.n_rows_ > FEW_ROWS)
            kinds.insert(0 if is_map else len(kinds), "map")
    if kind not in ("auto", *kinds):
        raise InputError(f"a {kind} plot does not suit this model; choose from {', '.join(kinds)}")
    return kinds[0] if kind == "auto" else kind


def table(model: TableModel, data: Any, kind: str = "auto", ax: Any = None, *, test: Any = None) -> Figure:
    """Draw a `TableModel` on a table that has the target. For an honest picture, use rows that it has not seen.

    Parameters
    ----------
    model : TableModel
        A fitted model.
    data : data frame or dict
        The rows to draw.
    kind : {"auto", "fit", "map", "predicted", "calibration", "relevance", "confusion", "effects"}, default "auto"
        "fit" is the prediction and its band along the first number or date, with the rows and their error bars.
        "predicted" sets predictions against actual values, and "confusion" does so for classes. "calibration" compares
        stated and actual confidence. "relevance" is the rise in the loss when a column is shuffled. "effects" is the
        figure of `plots.effects`, and "map" is the prediction and a new observation's standard deviation over the
        `lonlat` columns, or else the first two numbers or dates. These two have several panels, and take no `ax`.
    ax : matplotlib.axes.Axes, optional
        The panel to draw on. By default, that of a new figure.
    test : data frame or dict, optional
        Rows that the model has not seen. "fit" draws them beside `data`, and the other kinds draw them in its place.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.
    """
    kind = suitable_kind(model, kind)
    if kind in ("effects", "map"):
        if ax is not None:
            raise InputError(
                f"a plot of {kind if kind == 'effects' else 'a map'} has several panels, so it takes no `ax`"
            )
        return effects(model) if kind == "effects" else _maps(model, Reader(model.layout_).inputs(data))
    ax = one_panel(ax, height=4.4)
    if kind == "fit":
        tables = {"data": data} if test is None else {"training data": data, "test data": test}
        _draw_fit(ax, model, {name: Reader(model.layout_).examples(own) for name, own in tables.items()})
        return ax.figure
    result = outcomes(model, data if test is None else test)
    if kind == "predicted":
        _draw_predicted(ax, model, result)
    elif kind == "relevance":
        _draw_relevance(ax, model, result.rows)
    elif kind == "confusion":
        _draw_confusion(ax, model, result)
    elif model.classes_ is not None:
        confidence = predict_probabilities(model, result.rows.inputs).max(axis=1)
        draw_confidence(ax, confidence, result.predicted == result.rows.y)
    else:
        draw_coverage(ax, lambda level: are_inside(result.rows.y, intervals(model, result.rows, level)))
    return ax.figure


def _on_slice(model: TableModel, along: int, points: Array) -> list[Array]:
    """Return typed values in which one input takes these points and the others are typical."""
    return [points if k == along else column.typical_values(len(points)) for k, column in enumerate(model.columns_)]


def _maps(model: TableModel, inputs: list[Array]) -> Figure:
    """Draw the maps over the places of these typed values, with the other inputs typical."""
    chosen = {k: model.columns_[k] for k in _map_inputs(model)}
    places = np.column_stack([np.log(inputs[k]) if column.log else inputs[k] for k, column in chosen.items()])
    places = places[~np.isnan(places).any(axis=1)]
    names = ["ln " * column.log + literal(column.name) for column in chosen.values()]
    if not len(places):
        raise InputError(f"no row has values in both {' and '.join(repr(own.name) for own in chosen.values())}")

    def predict(*coordinates: Array) -> tuple[Array, Array]:
        values = [column.typical_values(len(coordinates[0])) for column in model.columns_]
        for (k, column), own in zip(chosen.items(), coordinates, strict=True):
            values[k] = np.exp(own) if column.log else own
        return predict_with_std(model, values)

    titles = literal(model.layout_.target.name), "standard deviation of a new observation"
    return draw_maps(predict, places, names, titles, is_lonlat=bool(model.layout_.lonlat))


def _draw_fit(ax: Any, model: TableModel, tables: dict[str, Rows]) -> None:
    along = next(k for k, column in enumerate(model.columns_) if column.kind != "category")
    column = model.columns_[along]
    places = np.concatenate([rows.inputs[along] for rows in tables.values()])
    if np.isnan(places).all():
        raise InputError(f"no row has a value in {column.name!r} to draw along")
    forward, back = (np.log, np.exp) if column.log else (np.asarray, np.asarray)
    low, high = forward(np.nanmin(places)), forward(np.nanmax(places))
    margin = _MARGIN * ((high - low) or column.scale)
    x = back(np.linspace(low - margin, high + margin, _CURVE_POINTS))
    if column.name in model.layout_.lonlat[1:]:
        x = x[np.abs(x) <= POLE]
    on_slice, target = _on_slice(model, along, x), literal(model.layout_.target.name)
    if (exposure := model.layout_.exposure) is None:
        low, high = predict_bounds(model, on_slice, 0.95)
        label = "prediction, 95%"
    else:
        typical = float(np.median(np.concatenate([np.asarray(rows.exposure).ravel() for rows in tables.values()])))
        low, high = (end / typical for end in predict_bounds(model, on_slice, 0.95, np.full(len(x), typical)))
        label = f"prediction, 95% at an exposure of {typical:.3g}"
        target += f" / {literal(exposure.name)}"
    band_between(ax, x, predict_values(model, on_slice), low, high, "C0", label)
    for (name, rows), colour in zip(tables.items(), ("black", "C3"), strict=False):
        _draw_rows(ax, model, along, rows, name, colour)
    ax.set(
        xlabel=literal(column.name),
        ylabel=target,
        xscale="log" if column.log else "linear",
        xlim=(x[0], x[-1]),
    )
    ax.legend(fontsize="small")


def _draw_rows(ax: Any, model: TableModel, along: int, rows: Rows, name: str, colour: str) -> None:
    """Draw rows with their errors. Each is moved along the fit to where the other inputs are typical."""
    x, y = rows.inputs[along], rows.y if rows.exposure is None else rows.y / rows.exposure
    bars = in_quadrature(rows.errors.values()) if rows.errors else None
    if len(model.columns_) > 1:
        sliced, fitted = predict_values(model, _on_slice(model, along, x)), predict_values(model, rows.inputs)
        y = y * sliced / fitted if model.log_target_ or has_counts(model.model_) else y + sliced - fitted
        name += ", moved to typical values of the other columns"
    size = 4 if len(y) < _MANY_POINTS else 1.5
    drawn, name = thinned(np.arange(len(y)), name)
    style = {"color": colour, "markersize": size, "elinewidth": size / 5}
    faint = {"alpha": 0.3, "zorder": 0.5} if len(y) > FEW_ROWS else {}
    ax.errorbar(x[drawn], y[drawn], None if bars is None else bars[drawn], fmt=".", label=name, **style, **faint)


def _draw_predicted(ax: Any, model: TableModel, result: Outcomes) -> None:
    distances = np.abs(np.array(intervals(model, result.rows, 0.95)) - result.predicted)
    truth, target = result.rows.y, literal(model.layout_.target.name)
    shown = slice(None, None, -(-len(truth) // _MOST_ROWS))
    ends = [truth.min(), truth.max()]
    ax.plot(ends, ends, "--", color="0.5")
    ax.errorbar(
        truth[shown],
        result.predicted[shown],
        distances[:, shown],
        fmt=".",
        ecolor="0.8",
        elinewidth=0.7,
        label="with 95% intervals",
    )
    ax.set(xlabel=f"actual {target}", ylabel=f"predicted {target}")
    ax.legend(fontsize="small")


def _draw_relevance(ax: Any, model: TableModel, rows: Rows) -> None:
    random = np.random.default_rng(0)
    sample = random.permutation(len(rows.y))[:_MOST_ROWS]
    inputs, truth = [values[sample] for values in rows.inputs], rows.y[sample]

    def loss(values: list[Array]) -> float:
        predicted = predict_values(model, values)
        return rmse(predicted - truth) if model.classes_ is None else float(np.mean(predicted != truth))

    before = loss(inputs)
    rises = {}
    for k, column in enumerate(model.columns_):
        shuffled = [*inputs[:k], random.permutation(inputs[k]), *inputs[k + 1 :]]
        rises[literal(column.name)] = loss(shuffled) - before
    names = sorted(rises, key=rises.__getitem__)[-_MOST_BARS:]
    ax.barh(range(len(names)), [rises[name] for name in names], tick_label=names)
    ax.set(xlabel=f"rise in {'RMSE' if model.classes_ is None else 'error rate'} when the column is shuffled")


def _draw_confusion(ax: Any, model: TableModel, result: Outcomes) -> None:
    labels = np.concatenate([result.rows.y.astype(result.predicted.dtype.kind), result.predicted])
    classes, indices = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, tuple(indices.reshape(2, -1)), 1)
    ax.imshow(counts, cmap="Blues")
    if len(classes) <= _MOST_CLASSES:
        for (i, j), count in np.ndenumerate(counts):
            ax.text(j, i, count, ha="center", va="center", color="white" if count > counts.max() / 2 else "black")
        ax.set_xticks(range(len(classes)), map(literal, classes), rotation=30, ha="right")
        ax.set_yticks(range(len(classes)), map(literal, classes))
    target = literal(model.layout_.target.name)
    ax.set(xlabel=f"predicted {target}", ylabel=f"actual {target}")
