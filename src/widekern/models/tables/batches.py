"""The columns of predictions for a long table, which arrives in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from widekern._types import Array
from widekern.models.base import probability_columns
from widekern.models.gp.intervals import has_counts
from widekern.models.tables import posterior, predictions
from widekern.models.tables.layout import Notation, Reader

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel


class Extras(NamedTuple):
    """The further columns that a regression is asked for. Each field is named after its flag."""

    interval: float | None = None
    derivative: bool = False
    components: bool = False
    replicas: int | None = None
    seed: int = 0


def with_errors(prefix: str, estimates: dict[str, tuple[Array, Array]]) -> dict[str, Array]:
    """Return a column for each estimate, followed by one for its standard deviation."""
    columns: dict[str, Array] = {}
    for name, (mean, std) in estimates.items():
        columns |= {f"{prefix}_{name}": mean, f"{prefix}_{name}_std": std}
    return columns


def predict_batches(
    model: TableModel,
    tables: Iterable[Any],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    missing: Any = (),
    extras: Extras | None = None,
) -> Iterator[tuple[Any, dict[str, Array]]]:
    """Predict the rows of one long table, which arrives in batches.

    Messages count rows from the start of the first batch, and one warning after the last counts the unfamiliar cells.

    Parameters
    ----------
    model : TableModel
        A fitted model.
    tables : iterable of data frames or dicts
        The batches, in order.
    decimal, date_format : str, optional
        The spelling of this table, if it differs from that of the training table.
    missing : list of str or numbers, default ()
        Words for no value, besides those that the model was fitted with.
    extras : Extras, optional
        Further columns to add. Replicas hang together only within a batch.

    Yields
    ------
    table : data frame or dict
        The batch itself.
    outputs : dict of ndarray
        Its "prediction" and then either "std" or, if the learner has them, a "probability_" for each class.
    """
    check_is_fitted(model)
    reader = Reader(model.layout_, Notation.of(decimal, date_format, missing))
    novelties = predictions.Novelties(model)
    for table in tables:
        exposure = reader.exposure(table)
        inputs = reader.inputs(table)
        novelties.count(inputs)
        yield table, _outputs(model, inputs, exposure) | _extra_outputs(model, inputs, exposure, extras or Extras())
    novelties.warn()


def _outputs(model: TableModel, inputs: Sequence[Array], exposure: Array | None) -> dict[str, Array]:
    if model.classes_ is None:
        mean, std = predictions.predict_with_std(model, inputs, exposure)
        return {"prediction": mean, "std": std}
    if not hasattr(model.model_, "predict_proba"):
        return {"prediction": predictions.predict_values(model, inputs)}
    return probability_columns(model.classes_, predictions.predict_probabilities(model, inputs))


def _extra_outputs(
    model: TableModel, inputs: Sequence[Array], exposure: Array | None, extras: Extras
) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    if extras.interval is not None:
        columns["low"], columns["high"] = predictions.predict_bounds(model, inputs, extras.interval, exposure)
    if extras.derivative:
        columns |= with_errors("derivative", posterior.derivatives(model, inputs, exposure))
    if extras.components:
        prefix = "log_component" if model.log_target_ or has_counts(model.model_) else "component"
        columns |= with_errors(prefix, posterior.components(model, inputs))
    if extras.replicas is not None:
        draws = posterior.replicas(model, inputs, exposure, extras.replicas, extras.seed)
        columns |= {f"replica_{number}": draw for number, draw in enumerate(draws.T, start=1)}
    return columns
