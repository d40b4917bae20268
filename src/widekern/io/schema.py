"""The types of what a model file may put in a model. How the values fit together is each model's own check."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from widekern._state import State

_NUMBER = int | float
_BY_TYPE: dict[Any, str] = {
    int: "n_features_in_ n_iter_ n_seen_ n_visits_ mistakes_ n_rows_ n_dropped_",
    _NUMBER: "ridge_ log_marginal_likelihood_ log_prior_ sharpness_ mistake_bound_ training_loss_ n_examples_ penalty_ "
    "radius_ C typical centre scale",
    _NUMBER | np.ndarray: "noise_variance_ chi2_per_point_ intercept_",
    bool: "weighted_ log_target_ flags_missing seasonal",
    str: "dtype_ task_ kind spelling",
    tuple: "shape_ categories",
    list: "columns_ weights_ steps",
    dict: "report_ hyperparameters_ priors_ given_ history_",
    np.ndarray: "X_train_ dual_coef_ last_coef_ support_ labels_ shift_ whitening_ prior_mean_ y_mean_ y_scale_ "
    "systematic_shifts_ systematic_shifts_std_ landmarks_ triangles_ feature_names_in_",
    np.ndarray | None: "classes_",
}
_TYPES = {name: kind for kind, names in _BY_TYPE.items() for name in names.split()}


def check_types(owner: str, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        right = isinstance(value, _TYPES.get(name, object)) and not (type(value) is int and abs(value) >= 2**63)
        if name == "categories":
            right = all(isinstance(item, str) for item in value)
        elif name == "steps":
            right = len(value) > 0 and all(
                isinstance(label, str) and (hasattr(step, "fit") or step == "passthrough") for label, step in value
            )
        elif name == "report_":
            right = all(isinstance(item, str | int | float) for item in value.values())
        if not right:
            raise ValueError(f"the {name} of its {owner} is of the wrong type")


def _optional_names(model: Any) -> tuple[str, ...]:
    return ("feature_names_in_", *getattr(model, "_occasional_state", ()))


def save_state(model: Any) -> State:
    """Return the state of a model that lists its attributes."""
    if not all(hasattr(model, name) for name in model._state):
        raise NotFittedError
    return State(
        1, {name: vars(model)[name] for name in (*model._state, *_optional_names(model)) if name in vars(model)}
    )


def load_state(model: Any, arguments: dict[str, Any], state: State) -> None:
    """Set the attributes of a model that lists them."""
    check_types(type(model).__name__, arguments | state.entries)
    if state.entries.keys() - _optional_names(model) != set(model._state):
        raise ValueError(f"its {type(model).__name__} has the wrong attributes")
    vars(model).update(state.entries)
    state.entries.clear()
    model._check_state()
