"""`widekern explain`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern.cli import console, outputs
from widekern.cli.summary import load_model, note_approximation
from widekern.io.predictions import write_predictions
from widekern.models.tables.effects import LEADING_INPUTS, Effect, most_moved_classes
from widekern.models.tables.frames import find_all
from widekern.models.tables.model import TableModel

_VALUES_PRINTED = 8


def run_explain(model_file: Path, columns: list[str], out: Path | None, plot: Path | None, *, as_json: bool) -> None:
    """Print the importance of every input, and the effects of these columns or of the most important ones."""
    outputs.check_outputs({"--out": out, "--plot": plot}, [model_file])
    model = load_model(model_file)
    if not isinstance(model, TableModel):
        raise InputError(f"explain is for the model of a table, but {model_file} was fitted on arrays or images")
    names = find_all({column.name: np.empty(0) for column in model.columns_}, columns)
    with console.interruptible():
        importances = model.importances()
        effects = {name: model.effect(name) for name in names or list(importances)[:LEADING_INPUTS]}
    if plot is not None:
        from widekern.plots.inputs import draw_effects

        outputs.draw(draw_effects(model, importances, effects), plot)
    for name, effect in effects.items():
        if effect.values.dtype.kind == "M":
            effects[name] = effect._replace(values=effect.values.astype(str))
    if out is not None:
        write_predictions(_as_columns(model, effects), out)
    if as_json:
        listed = {name: {part: own.tolist() for part, own in effects[name]._asdict().items()} for name in effects}
        classes = {} if model.classes_ is None else {"classes": model.classes_.tolist()}
        console.show(classes | {"importances": importances, "effects": listed}, as_json=True)
    else:
        _print(model, importances, effects)
    note_approximation(model)


def _as_columns(model: TableModel, effects: dict[str, Effect]) -> Iterator[dict[str, Any]]:
    """Yield a row for each value of each input and, in classification, for each class."""
    n_classes = 1 if model.classes_ is None else len(model.classes_)
    for name, (values, mean, low, high) in effects.items():
        labels = {"input": np.full(mean.size, name), "value": values.repeat(n_classes)}
        classes = {} if model.classes_ is None else {"class": np.tile(model.classes_, len(values))}
        yield labels | classes | {"mean": mean.ravel(), "low": low.ravel(), "high": high.ravel()}


def _print(model: TableModel, importances: dict[str, float], effects: dict[str, Effect]) -> None:
    target = model.layout_.target.name
    subject = target if model.classes_ is None else f"the probabilities of {target}"
    console.show_rows(f"Standard deviation of {subject} as each input varies", importances)
    for name, effect in effects.items():
        subject, (values, *curves) = target, effect
        if model.classes_ is not None:
            most_moved = most_moved_classes([effect])[0]
            subject, curves = f"probability of {model.classes_[most_moved]}", [own[:, most_moved] for own in curves]
        count = min(len(values), _VALUES_PRINTED)
        shown = np.arange(count) if values.dtype.kind == "O" else np.linspace(0, len(values) - 1, count).astype(int)
        rows = {_value_text(values[k]): _band_text(*(float(own[k]) for own in curves)) for k in shown}
        print()
        console.show_rows(f"Average {subject} by {name}, with its 95% band", rows)


def _value_text(value: Any) -> str:
    return value or "(blank)" if isinstance(value, str) else f"{value:.7g}"


def _band_text(mean: float, low: float, high: float) -> str:
    if not high > low:
        return f"{mean:.4g}"
    decimals = max(1 - int(np.floor(np.log10(high - low))), 0)
    return f"{mean:.{decimals}f}  ({low:.{decimals}f} to {high:.{decimals}f})"
