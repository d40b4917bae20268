"""The fitted state of the scikit-learn classes that a model file can hold, which cannot save it themselves."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from widekern._state import State
from widekern.models.base import take_feature_names

_VERSION = 1
# The documented fitted attributes that hold a number for each feature, one number for all, or None.
_STATISTICS = {
    Normalizer: (),
    StandardScaler: ("mean_", "var_", "scale_", "n_samples_seen_"),
    MinMaxScaler: ("min_", "scale_", "data_min_", "data_max_", "data_range_", "n_samples_seen_"),
}
CLASSES = (Pipeline, *_STATISTICS)


def save_state(step: Any) -> State:
    """Return what a step has learned, or raise `NotFittedError`. A pipeline's steps are among its parameters."""
    if isinstance(step, Pipeline):
        return State(_VERSION, {})
    check_is_fitted(step)
    attributes = vars(step)
    names = (*_STATISTICS[type(step)], "n_features_in_", "feature_names_in_")
    entries = {name: attributes[name] for name in names if name in attributes}
    # scikit-learn has no public way to read what `set_output` chose.
    if output := attributes.get("_sklearn_output_config", {}).get("transform"):
        entries["output"] = output
    return State(_VERSION, entries)


def load_state(step: Any, state: State) -> None:
    """Give a new step the state that `save_state` returned, or raise `ValueError`."""
    state.check_version(_VERSION)
    if isinstance(step, Pipeline):
        _check_steps(step.steps)
        return
    n_features = state.take("n_features_in_", int, None)  # A Normalizer works without having been fitted.
    width = 1
    for name in _STATISTICS[type(step)]:
        value = state.take(name, np.ndarray | int | float | None if name == "n_samples_seen_" else np.ndarray | None)
        if isinstance(value, np.ndarray):
            if value.shape != (n_features,) or value.dtype.kind not in "if":
                raise ValueError(f"its {name} does not have a number for each feature")
            width = len(value)
        setattr(step, name, value)
    step.transform(np.zeros((1, width)))  # This fails if the parameters are invalid, or need a statistic that is None.
    if n_features is not None:
        step.n_features_in_ = n_features
        vars(step).update(take_feature_names(state, n_features))
    output = state.take("output", str, None)
    if output not in (None, "default", "pandas", "polars"):
        raise ValueError(f"it names an unknown kind of output, {output!r}")
    step.set_output(transform=output)


def _check_steps(steps: Any) -> None:
    if not steps or not all(
        isinstance(name, str) and (hasattr(step, "fit") or step in (None, "passthrough")) for name, step in steps
    ):
        raise ValueError("its pipeline's steps are not named estimators")
