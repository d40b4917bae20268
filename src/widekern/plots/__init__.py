"""Figures. Each function returns a Matplotlib `Figure`; those with one panel draw on `ax` if it is given."""

from widekern.plots.curves import components, derivative, fit
from widekern.plots.images import hardest_images
from widekern.plots.inference import corner, hyperparameter_posterior, model_evidence
from widekern.plots.inputs import effects
from widekern.plots.learning import learned_activation, stability
from widekern.plots.networks import correlation_map, ensemble_comparison, phase_diagram
from widekern.plots.predictions import calibration, prior_samples
from widekern.plots.surfaces import surface
from widekern.plots.tables import table

__all__ = [
    "calibration",
    "components",
    "corner",
    "correlation_map",
    "derivative",
    "effects",
    "ensemble_comparison",
    "fit",
    "hardest_images",
    "hyperparameter_posterior",
    "learned_activation",
    "model_evidence",
    "phase_diagram",
    "prior_samples",
    "stability",
    "surface",
    "table",
]
