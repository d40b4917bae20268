"""The choices that are made when a caller makes none: the task, the learner, its kernel and the inputs' scaling.

`TableModel` and the command line's arrays both choose here.
"""

from widekern.models.choice.arrays import ArrayKind, Recipe, array_model, array_recipe, kind_of
from widekern.models.choice.fitting import SEARCH_ROWS, Examples, fit_chosen, fit_for_evidence, usual_kernels
from widekern.models.choice.learners import MODELS
from widekern.models.choice.regression import model_for, regression_settings, task_for
from widekern.models.choice.tasks import TASKS, are_few, are_whole, is_classification

__all__ = [
    "MODELS",
    "SEARCH_ROWS",
    "TASKS",
    "ArrayKind",
    "Examples",
    "Recipe",
    "are_few",
    "are_whole",
    "array_model",
    "array_recipe",
    "fit_chosen",
    "fit_for_evidence",
    "is_classification",
    "kind_of",
    "model_for",
    "regression_settings",
    "task_for",
    "usual_kernels",
]
