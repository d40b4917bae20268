"""The yearly cycle of a long dated series, in the form that the state-space solver takes."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from widekern.kernels import SHO, Constant
from widekern.models.choice import Examples
from widekern.models.gp.inference.selection import STATE_SPACE
from widekern.models.gp.regressor import GPRegressor
from widekern.models.tables.columns import YEARS_FOR_SEASONS
from widekern.models.tables.layout import Layout

_QUALITY = 100.0  # at which the cycle keeps its phase for some thirty years


def with_season(learner: Any, layout: Layout, examples: Examples) -> Any:
    """Add a yearly oscillator to the default process of one date, if that gains more than Schwarz's charge for it.

    Any other learner is returned as it is.
    """
    if not (isinstance(learner, GPRegressor) and learner.kernel is None and learner.report_.solver == STATE_SPACE):
        return learner
    date = layout.inputs[0]
    if date.kind != "date" or np.ptp(examples.X) * date.scale < YEARS_FOR_SEASONS:
        return learner
    kernel = learner.kernel_ + (Constant(0.5) * SHO(1 / date.scale, _QUALITY)).named("season")
    fixed = ["season.period", "season.quality"]
    seasonal = clone(learner).set_params(kernel=kernel, mean=learner.given_["mean"], fixed=fixed)
    with warnings.catch_warnings(action="ignore"):  # the first fit has warned of whatever is wrong with the data
        seasonal.fit(examples.X, examples.y, **examples.errors)
    gain = seasonal.log_marginal_likelihood_ - learner.log_marginal_likelihood_
    return seasonal if gain > math.log(len(examples.y)) / 2 else learner
