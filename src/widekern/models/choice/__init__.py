"""The choices that are made when a caller makes none: the task, the learner, its kernel and the inputs' scaling.

`TableModel` and the command line's arrays both choose here.
"""

from widekern.models.choice.arrays import ArrayKind, Recipe, array_model, array_recipe, kind_of
from widekern.models.choice.committee import (
    TableShape,
    argument_for_one_kernel,
    fit_committee,
    is_beaten_by_one_process,
    is_committee,
    is_like_a_survey,
    reason_for_one_kernel,
)
from widekern.models.choice.fitting import (
    SEARCH_ROWS,
    USUAL_FORMULAS,
    Examples,
    can_compare_all_rows,
    fit_chosen,
    fit_for_evidence,
    usual_kernels,
)
from widekern.models.choice.learners import COMMITTEE, MODELS
from widekern.models.choice.regression import model_for, regression_settings, task_for
from widekern.models.choice.tasks import TASKS, are_few, are_whole, is_classification

__all__ = [
    "COMMITTEE",
    "MODELS",
    "SEARCH_ROWS",
    "TASKS",
    "USUAL_FORMULAS",
    "ArrayKind",
    "Examples",
    "Recipe",
    "TableShape",
    "are_few",
    "are_whole",
    "argument_for_one_kernel",
    "array_model",
    "array_recipe",
    "can_compare_all_rows",
    "fit_chosen",
    "fit_committee",
    "fit_for_evidence",
    "is_beaten_by_one_process",
    "is_classification",
    "is_committee",
    "is_like_a_survey",
    "kind_of",
    "model_for",
    "reason_for_one_kernel",
    "regression_settings",
    "task_for",
    "usual_kernels",
]
