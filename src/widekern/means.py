"""Prior means whose parameters a Gaussian process fits, and whose uncertainty it adds to its error bars."""

from widekern.models.gp.designs.fitted_mean import Function, Polynomial

__all__ = ["Function", "Polynomial"]
