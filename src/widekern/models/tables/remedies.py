"""A learner's warnings, reworded to name a table's rows and the arguments of `TableModel`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from widekern._errors import FitWarning
from widekern._types import Array
from widekern.models.diagnostics import reworded

if TYPE_CHECKING:
    from widekern.models.tables.model import TableModel

_SETTINGS_THAT_HOLD_THE_FIT = {"fixed", "optimize", "priors"}


def in_table_terms(warning: Warning | str, model: TableModel, positions: Array) -> Warning | str:
    """Reword a warning from the fit of the rows at these positions. It then counts the table's rows from 1."""
    if not isinstance(warning, FitWarning):
        return warning
    if model.log_target_:
        log_remedy = "It is so even on a log scale."
    else:
        log_remedy = f"Put it on a log scale with `log={json.dumps([model.layout_.target.name], ensure_ascii=False)}`."
    structure_remedy = scatter_remedy = _structure_remedy(model)
    if model.layout_.errors.columns:
        scatter_remedy = (
            "The rows scatter more than their errors allow. Name every source of error, or move the error columns to "
            "`ignore` so that the noise is fitted."
        )
    return reworded(warning, positions + 1, log_remedy, structure_remedy, scatter_remedy)


def _structure_remedy(model: TableModel) -> str | None:
    """Say what to do about a pattern that was missed, or return None where the learner's own advice applies."""
    if not model.model_.report_.exact or _SETTINGS_THAT_HOLD_THE_FIT.intersection(model.settings or ()):
        return None
    if model.kernel is not None or model.model not in ("auto", "gp"):
        return "Try leaving out `kernel` and `model`, so that both are chosen from the data."
    return "Try more rows, or a column that shows the pattern directly, such as the day of the week."
