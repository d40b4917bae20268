"""The images that a model finds hardest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.images.preparation import Images, as_images, chosen
from widekern.plots.canvas import literal

_COLUMNS = 8
_LONGEST_NAME = 11
_Section = tuple[str, Array, Callable[[int], str]]
"""A heading, the positions of the images under it, and the caption of each position."""


def _short(label: object) -> str:
    text = str(label)
    return literal(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "\N{HORIZONTAL ELLIPSIS}")


def _class_sections(classes: Array, probabilities: Array, labels: Array | None) -> list[_Section]:
    ranked, confidence = np.argsort(-probabilities, axis=1), probabilities.max(axis=1)

    def guess(row: int, rank: int) -> str:
        return f"{_short(classes[ranked[row, rank]])} ({probabilities[row, ranked[row, rank]]:.0%})"

    doubtful = np.argsort(confidence, kind="stable")
    sections: list[_Section] = [("Least certain", doubtful, lambda row: f"{guess(row, 0)}\n{guess(row, 1)}")]
    if labels is not None:
        wrong = doubtful[::-1][(classes[ranked[:, 0]] != labels)[doubtful[::-1]]]
        heading = f"Mistaken, most confident first: {len(wrong):,} of {len(labels):,}"
        sections.append((heading, wrong, lambda row: f"{guess(row, 0)}\nlabel: {_short(labels[row])}"))
    return sections


def _error_section(predictions: Array, targets: Array) -> _Section:
    predictions, targets = predictions.reshape(len(targets), -1), targets.reshape(len(targets), -1)
    errors = np.abs(predictions - targets)
    worst = errors.argmax(axis=1)

    def caption(row: int) -> str:
        return f"{predictions[row, worst[row]]:.3g}\ntarget: {targets[row, worst[row]]:.3g}"

    return "Largest errors", np.argsort(-errors.max(axis=1), kind="stable"), caption


def _show(ax: Any, image: Array, low: float, high: float) -> None:
    shades = np.clip((image.astype(np.float64) - low) / (high - low or 1), 0, 1)
    ax.imshow(shades if shades.shape[2] == 3 else shades.mean(axis=2), cmap="gray", vmin=0, vmax=1)


def draw_hardest(model: Any, images: Images, y: Array | None, outputs: Array, count: int = 16) -> Figure:
    """Draw the figure of `hardest_images`, given a classifier's probabilities or a regressor's predictions."""
    if is_classifier(model):
        sections = _class_sections(model.classes_, outputs, y)
    elif y is None:
        raise InputError("a regressor's hardest images are those with the largest errors, so y is needed")
    else:
        sections = [_error_section(outputs, y)]
    shown = [images[row] for _, rows, _ in sections for row in rows[:count]]
    low, high = min(float(image.min()) for image in shown), max(float(image.max()) for image in shown)
    lines = [-(-len(rows[:count]) // _COLUMNS) for _, rows, _ in sections]
    heights = [1.5 * number + 0.4 for number in lines]
    figure = Figure(figsize=(1.2 * _COLUMNS, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(sections), height_ratios=heights, squeeze=False)[:, 0]
    for part, number, (heading, rows, caption) in zip(parts, lines, sections, strict=True):
        part.suptitle(heading, x=0.01, horizontalalignment="left")
        for place, row in enumerate(rows[:count], start=1):
            ax = part.add_subplot(number, _COLUMNS, place)
            _show(ax, images[row], low, high)
            ax.set(xticks=[], yticks=[])
            ax.set_xlabel(caption(row), fontsize="small")
    return figure


def hardest_images(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, left_out: bool = False, count: int = 16
) -> Figure:
    """Draw the images of which a classifier is least certain, and those that it gets wrong.

    For a regressor, draw the images with the largest errors.

    Parameters
    ----------
    model : ImageClassifier or ImageRegressor
        A fitted model.
    X : array-like of shape (n, height, width) or (n, height, width, channels)
        The images.
    y : array-like of shape (n,) or None, default=None
        Their labels or targets. Without them, no mistakes are drawn.
    left_out : bool, default=False
        Whether X and y are the training data, to be judged by the model's leave-one-out predictions. Confident
        mistakes among these are often wrong labels.
    count : int, default=16
        The most images of each kind to draw.

    Returns
    -------
    matplotlib.figure.Figure
        A grid of images, each with its prediction.
    """
    check_integer("count", count, 1, 400)
    images, targets = as_images(X), None if y is None else np.asarray(y)
    if targets is not None and targets.shape[:1] != (len(images),):
        raise InputError(f"there are {len(images):,} images, but y has the shape {targets.shape}")
    if not left_out:
        outputs = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        return draw_hardest(model, images, targets, outputs, count)
    if len(images) != model.n_images_:
        raise InputError(f"with left_out=True, X must be the {model.n_images_:,} training images")
    rows = model.left_out_rows_
    targets = None if targets is None else targets[rows]
    return draw_hardest(model, chosen(images, rows), targets, model.left_out_predictions_, count)
