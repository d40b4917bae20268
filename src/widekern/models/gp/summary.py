"""The summary of a fitted Gaussian process, as data and as a printed table."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widekern.models.gp.curvature import Curvature, curvature_at
from widekern.models.gp.designs.fitted_mean import Polynomial
from widekern.models.gp.quantities import Feature, Quantities, Quantity

if TYPE_CHECKING:
    from widekern.models.gp.base import GaussianProcess

FIXED, ON_BOUND, VAGUE = "fixed", "at a bound", "not determined by the data"
_OF_THE_FIT = "loo_rmse", "loo_error", "loo_skill", "loo_coverage", "neighbour_correlation", "n_outliers"
_CHECKS = *_OF_THE_FIT, "approximate", "log_likelihood_error", "mean_error", "std_error"
_POWER_OF_INPUT = re.compile(r"x(\d+)(?:\^(\d+))?")


class Estimate(NamedTuple):
    """A fitted number, which prints as a value and its error.

    Attributes
    ----------
    value : float
        The number, in its unit.
    error : float or None
        Its standard error, or None if it has none.
    unit : str
        The name of the target or the input whose unit it has. It is empty for a pure number.
    note : str
        Why there is no error: "fixed", "at a bound" or "not determined by the data". Otherwise it is empty.
    """

    value: float
    error: float | None = None
    unit: str = ""
    note: str = ""

    def __str__(self) -> str:
        text = _with_error(self.value, self.error) if self.error else f"{self.value:.4g}"
        return text + f" [{self.unit}]" * bool(self.unit) + f" ({self.note})" * bool(self.note)


def _with_error(value: float, error: float) -> str:
    """Write a value down to its error's second digit, with an exponent only if both are very large or very small."""
    size = max(abs(value), error)
    exponent = 0 if 1e-3 <= size < 1e7 else math.floor(math.log10(size))
    value, error = value / 10.0**exponent, error / 10.0**exponent
    decimals = min(1 - math.floor(math.log10(error)), 15)
    text = " +- ".join(f"{round(number, decimals):.{max(decimals, 0)}f}" for number in (value, error))
    return f"({text})e{exponent}" if exponent else text


@dataclass(frozen=True, repr=False)
class Summary:
    """What a Gaussian process has fitted. `summary` makes one, and printing it shows a table.

    Attributes
    ----------
    parameters : dict of Estimate
        The kernel's hyperparameters, the noise and the mean's parameters, by their short names. Each has a `value`, an
        `error`, a `unit` and a `note`. Amplitudes and noise are standard deviations in the units of y.
    likelihood : str or None
        The name of the likelihood. A table's committee has none.
    log_marginal_likelihood : float or None
        The log marginal likelihood, if there is a likelihood.
    chi2_per_point : float, list of float or None
        In regression, chi-squared per measurement for each output.
    checks : dict
        Those entries of the model's `report_` that judge the fit.
    """

    parameters: dict[str, Estimate]
    likelihood: str | None
    log_marginal_likelihood: float | None
    chi2_per_point: float | list[float] | None
    checks: dict[str, Any]

    def __repr__(self) -> str:
        figures = {}
        if self.likelihood is not None:
            figures = {"likelihood": self.likelihood, "log_marginal_likelihood": f"{self.log_marginal_likelihood:.2f}"}
        if self.chi2_per_point is not None:
            figures["chi2_per_point"] = ", ".join(f"{own:.3g}" for own in np.ravel(self.chi2_per_point))
        figures |= {name: f"{own:.3g}" if isinstance(own, float) else own for name, own in self.checks.items()}
        width = max(map(len, [*self.parameters, *figures]))
        blocks = [
            "\n".join(f"{name:<{width}}  {item!s}" for name, item in block.items())
            for block in (self.parameters, figures)
        ]
        return "\n\n".join(filter(None, blocks))


def _estimate(quantity: Quantity, values: Mapping[str, Any], free: Sequence[str], curve: Curvature | None) -> Estimate:
    """Return a quantity's value, with the error that the curvature implies or the reason why it has none."""
    numbers = [float(np.ravel(values[name])[entry]) for name, entry in quantity.entries]
    value = float(quantity.factor * math.prod(numbers) ** quantity.power)
    plain = Estimate(value, unit=quantity.unit)
    if not any(name in free for name, _ in quantity.entries):
        return plain._replace(note=FIXED)
    if curve is None:
        return plain
    parameters = {parameter.name: parameter for parameter in curve.space.free}
    slopes = np.zeros(curve.space.size)
    for (name, entry), number in zip(quantity.entries, numbers, strict=True):
        if name in parameters:
            by_logarithm = quantity.power * value
            by_value = by_logarithm / number if number else quantity.factor
            slopes[parameters[name].entries.start + entry] = (
                by_logarithm if parameters[name].guess.positive else by_value
            )
    if curve.on_bound[slopes != 0].all():
        return plain._replace(note=ON_BOUND)
    if curve.is_vague(slopes):
        return plain._replace(note=VAGUE)
    return plain._replace(error=float(np.sqrt(slopes @ curve.covariance @ slopes)))


def _mean_estimates(model: Any, features: Sequence[Feature], y_unit: str) -> Iterator[tuple[str, Estimate]]:
    """Yield the parameters of a fitted mean. Those of a polynomial are named after the inputs, in their units."""
    for name, value in getattr(model, "mean_parameters_", {}).items():
        error = model.mean_parameters_std_[name]
        if not isinstance(model.given_["mean"], Polynomial):
            yield f"mean.{name}", Estimate(value, error)
            continue
        powers = [(features[int(k)], int(power or 1)) for k, power in _POWER_OF_INPUT.findall(name)]
        size = math.prod(feature.size**power for feature, power in powers)
        label = " ".join(feature.name + f"^{power}" * (power > 1) for feature, power in powers)
        unit = "".join(f" / {feature.unit}" + f"^{power}" * (power > 1) for feature, power in powers if feature.unit)
        yield f"mean.{label or name}", Estimate(value / size, error / size, y_unit + unit)


def summarise(
    model: GaussianProcess, *, errors: bool, features: Sequence[Feature] | None = None, y_name: str = "y"
) -> Summary:
    """Summarise a fitted model. `features` and `y_name` say what its user calls its inputs and its target."""
    design, values = model._design, model.hyperparameters_
    if features is None:
        names = getattr(model, "feature_names_in_", [f"x{k}" for k in range(design.X[0].size)])
        features = [Feature(name, name) for name in names]
    is_classifier = hasattr(model, "classes_")
    process = model._posterior.process
    y_unit = "class score" if is_classifier else "ln rate" if process.likelihood.has_log_link else y_name
    free = list(model.priors_) if model.given_.get("optimize", model.optimize) else []
    curve = None
    if errors and free and not hasattr(model, "landmarks_"):
        objective = model._searched_objective()
        curve = curvature_at(objective, objective.space.vector(values))
    quantities = Quantities(process, design, values, features, y_unit)
    parameters = {quantity.name: _estimate(quantity, values, free, curve) for quantity in quantities}
    return Summary(
        parameters=parameters | dict(_mean_estimates(model, features, y_unit)),
        likelihood="dirichlet" if is_classifier else design.likelihood_name,
        log_marginal_likelihood=float(model.log_marginal_likelihood_),
        chi2_per_point=np.asarray(getattr(model, "chi2_per_point_", None)).tolist(),
        checks={name: model.report_[name] for name in _CHECKS if name in model.report_},
    )
