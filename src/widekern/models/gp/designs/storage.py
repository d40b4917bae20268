"""The entries of a regression's design in a model file."""

from dataclasses import replace
from typing import Any

import numpy as np

from widekern._checks import check_choice
from widekern._errors import InputError, MissingCodeError
from widekern._state import State
from widekern._types import Array
from widekern.models.copies import Copies
from widekern.models.gp.designs.design import HETEROSCEDASTIC, LIKELIHOODS, Design
from widekern.models.gp.designs.fitted_mean import LinearisedMean, ParametricMean
from widekern.models.gp.designs.regression import noise_settings
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.likelihoods.varying_noise import NoiseFeatures
from widekern.models.gp.observations import Observations

_EXPANSION = "mean_centre", "mean_parameters", "mean_directions"
_FEATURES = "noise_knots", "noise_landmarks", "noise_projection"


def design_entries(design: Design) -> dict[str, Any]:
    """Return what a model file must hold of a design, beside the training rows and the settings as they were given."""
    entries = {
        "observations_": design.observations,
        "y_mean_": design.offsets,
        "y_scale_": design.scales,
        "prior_mean_": design.training_mean(),
    }
    if isinstance(design.mean, LinearisedMean):
        entries |= dict(
            zip(_EXPANSION, (design.mean.centre, design.mean.parameters, design.mean.directions), strict=True)
        )
    if design.noise_features is not None:
        entries |= dict(zip(_FEATURES, design.noise_features, strict=True))
    if design.merged is not None:
        entries["copy_groups"] = design.merged.group
    return entries


def read_design(state: State, X: Array, n_rows: int, landmarks: Array | None, given: dict[str, Any]) -> Design:
    """Take a design's entries from a model file. X holds all `n_rows` training rows, or only the `landmarks`."""
    observations = state.take("observations_", Observations).checked(n_rows)
    offsets, scales, mean_values = map(state.take_floats, ("y_mean_", "y_scale_", "prior_mean_"))
    if not offsets.shape == scales.shape == (observations.y[0].size,) or scales.min() <= 0:
        raise InputError("the units do not match the outputs")
    likelihood, mean = given["likelihood"], given["mean"]
    check_choice("likelihood", likelihood, LIKELIHOODS)
    if isinstance(mean, ParametricMean) != (_EXPANSION[0] in state.entries):
        raise MissingCodeError("this is not the prior mean that the model was fitted with: pass the same `mean` object")
    if isinstance(mean, ParametricMean):
        mean = LinearisedMean(mean, *map(state.take_floats, _EXPANSION))
    features = NoiseFeatures(*map(state.take_floats, _FEATURES)) if likelihood == HETEROSCEDASTIC else None
    groups = state.take("copy_groups", np.ndarray, None)
    merged = None if groups is None else Copies.from_groups(groups.reshape(n_rows))
    design = Design(
        X,
        observations,
        offsets,
        scales,
        likelihood_name=likelihood,
        mean=mean,
        noise_features=features,
        merged=merged,
        **noise_settings(given[NOISE], observations, likelihood, scales),
    )
    saved = mean_values if landmarks is None else mean_values[landmarks]
    if not np.allclose(design.training_mean(), saved, rtol=1e-6, atol=1e-9 * scales.min()):
        raise MissingCodeError("this is not the prior mean that the model was fitted with")
    return replace(design, mean_values=mean_values)
