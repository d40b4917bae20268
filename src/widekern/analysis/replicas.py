"""Error bars as NNPDF makes them: finite networks, each trained on a replica of the data."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

from widekern._checks import check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads
from widekern.kernels.base import as_rows, flat


def replica_ensemble(
    X: ArrayLike,
    y: ArrayLike,
    y_std: ArrayLike,
    X_test: ArrayLike,
    width: int = 64,
    penalty: float = 0.01,
    depth: int = 1,
    activation: str = "tanh",
    n_replicas: int = 30,
    max_iter: int = 500,
    random_state: Any = 0,
) -> Array:
    """Predictions at X_test, one row for each of scikit-learn's networks fitted to y plus fresh noise of size y_std.

    Each minimises chi-squared plus `penalty` times the sum of its squared weights, on standardised inputs and
    targets, by at most `max_iter` steps of L-BFGS. `activation` is "tanh", "relu" or "logistic".
    """
    for name, value in {"width": width, "depth": depth, "n_replicas": n_replicas, "max_iter": max_iter}.items():
        check_integer(name, value, 1)
    check_positive("penalty", penalty, zero=True)
    rows, test_rows = flat(as_rows("X", X)), flat(as_rows("X_test", X_test))
    targets, errors = finite_array("y", y), finite_array("y_std", y_std)
    if targets.shape != (len(rows),) or errors.shape not in ((), targets.shape) or errors.min() <= 0:
        raise InputError("y must have one value for each row of X, and y_std one positive error, or one for each")
    random, centre, spread = check_random_state(random_state), targets.mean(), targets.std() or 1.0
    weights, out = np.broadcast_to(spread / errors, targets.shape) ** 2, np.empty((n_replicas, len(test_rows)))
    with track("Training networks") as update, threads.alone(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping at max_iter is part of the method
        for k in range(n_replicas):
            replica = (targets + errors * random.standard_normal(len(targets)) - centre) / spread
            network = MLPRegressor(
                hidden_layer_sizes=(width,) * depth,
                activation=activation,
                solver="lbfgs",
                alpha=penalty,
                max_iter=max_iter,
                tol=1e-7,
                random_state=random,
            )
            model = make_pipeline(StandardScaler(), network).fit(rows, replica, mlpregressor__sample_weight=weights)
            out[k] = centre + spread * model.predict(test_rows)
            update((k + 1) / n_replicas)
    return out
