"""All the components of a fitted regression, and its replicas: what tables, plots and the command line ask of it."""

from typing import Any

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.named import part_names, terms
from widekern.models.gp.evidence import evidence
from widekern.models.gp.predictor import MEAN_COMPONENT
from widekern.models.gp.regressor import GPRegressor

MOST_REPLICA_ROWS = 3000
"""Each replica factorises the covariance between all of its rows."""


def component_names(model: GPRegressor) -> list[str]:
    """Return the name of the prior mean and of each named term. If all terms are named, they add up to the function."""
    parts = [] if isinstance(model.kernel_, list | str) else terms(model.kernel_).values()
    names = [own[0] for term in parts if (own := part_names(term))]
    if not names:
        raise InputError(
            "this model has no components. They are the named terms of its kernel, which a formula such as "
            '`kernel="rbf + periodic"` gives, as does Kernel.named in Python.'
        )
    return list(dict.fromkeys([MEAN_COMPONENT, *names]))


def replicas(model: GPRegressor, X: Array, count: int, random_state: Any) -> Array:
    """Draw functions at X, each with hyperparameters from their posterior. The last axis runs over the draws."""
    check_integer("the number of replicas", count, 1)
    if len(X) > MOST_REPLICA_ROWS:
        raise InputError(f"replicas are drawn at all rows together, and the limit is {MOST_REPLICA_ROWS:,} rows")
    return evidence(model, random_state=random_state).sample_y(X, count, random_state)
