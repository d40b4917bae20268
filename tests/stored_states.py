"""Small models of the kinds that no pinned release could fit. `tools/write_format_samples.py` stores them."""

import numpy as np

import widekern as wk
from helpers import DATA
from released_models import LABELS, TABLE, TABLE_NEW, TABLE_OPTIONS, X_NEW, X, Y
from widekern import kernels

FOLDER = DATA / "states-1"
MAKERS = {
    "committee-table": lambda: wk.TableModel("y", model="committee", **TABLE_OPTIONS).fit(TABLE),
    "committee-classes": lambda: wk.CommitteeClassifier("quick").fit(X, LABELS),
    "state-space": lambda: wk.GPRegressor(1.0 * kernels.SHO(), solver="state-space").fit(X[:, :1], Y),
    "vecchia": lambda: wk.GPRegressor(1.0 * kernels.Matern(), solver="vecchia").fit(X, Y),
}


def answers(name, model):
    """Return a model's probabilities, or its means and standard deviations."""
    if name == "committee-classes":
        return model.predict_proba(X_NEW)
    new = {"committee-table": TABLE_NEW, "state-space": X_NEW[:, :1], "vecchia": X_NEW}[name]
    return np.array(model.predict(new, return_std=True))
