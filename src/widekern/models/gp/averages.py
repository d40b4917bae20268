"""The posterior of a prediction's average over a group of rows."""

from __future__ import annotations

import numpy as np
from scipy import special

from widekern._types import Array
from widekern.gram import tiles
from widekern.models.gp.classifier import GPClassifier
from widekern.models.gp.regressor import GPRegressor

_ROWS_AT_A_TIME = 256
_DRAWS = 400


def average_predictions(model: GPRegressor | GPClassifier, groups: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each group's average. `groups` is indexed [group, row, feature].

    The average is of the function or, with a column for each class, of the probabilities.
    """
    if isinstance(model, GPClassifier):
        moments = np.array([_average_probabilities(model, rows) for rows in groups])
        return moments[:, 0], moments[:, 1]
    size, found = groups.shape[1], []
    for band in tiles.split(len(groups), max(_ROWS_AT_A_TIME // size, 1)):
        operator = np.kron(np.eye(len(groups[band])), np.full(size, 1 / size))
        found.append(model.predict_linear(np.concatenate(groups[band]), operator, return_std=True))
    mean, std = np.hstack(found)
    return mean, std


def _average_probabilities(model: GPClassifier, rows: Array) -> tuple[Array, Array]:
    """Probabilities are not linear in the process, so the spread of their average comes from joint draws."""
    log_rates = model._predictor().sample(np.ascontiguousarray(rows, float), _DRAWS, np.random.RandomState(0))
    averages = special.softmax(model.sharpness_ * log_rates, axis=1).mean(axis=0)
    return model.predict_proba(rows).mean(axis=0), averages.std(axis=1)
