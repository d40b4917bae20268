"""Hyperparameters: their nested names, their ranges, their default priors and their numerical derivatives."""

import dataclasses

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widekern as wk
from helpers import Laplace, assert_near
from widekern import InputError, kernels
from widekern.kernels import NNGP, RBF, Periodic
from widekern.kernels.operations import (
    contracted_gradient,
    hyperparameter_values,
    suggested_priors,
    with_hyperparameters,
)


class Tilted(kernels.Kernel):
    """exp(tilt (x + y)) times a squared exponential."""

    hyperparameters = ("tilt",)

    def __init__(self, tilt=0.0):
        self.tilt = tilt

    def tile(self, X, Y):
        return np.exp(self.tilt * (X + Y.T) - (X - Y.T) ** 2 / 2)

    def diag(self, X):
        return np.exp(2 * self.tilt * X[:, 0])


def declared(kind):
    return type("Declared", (Tilted,), {"hyperparameters": {"tilt": kind}})


class Numerical(kernels.Kernel):
    """Another kernel's values, without its formulas for derivatives."""

    def __init__(self, kernel):
        self.kernel = kernel

    def tile(self, X, Y):
        return self.kernel.tile(X, Y)

    def diag(self, X):
        return self.kernel.diag(X)


@dataclasses.dataclass(frozen=True)
class Weight:
    value: float


class Mixture(kernels.Kernel):
    """A kernel with subkernels in one list, and records of numbers in another."""

    hyperparameters = ("weights__0__value", "weights__1__value")

    def __init__(self, terms, weights):
        self.terms = terms
        self.weights = weights

    def tile(self, X, Y):
        return sum(weight.value * term.tile(X, Y) for term, weight in zip(self.terms, self.weights, strict=True))

    def diag(self, X):
        return sum(weight.value * term.diag(X) for term, weight in zip(self.terms, self.weights, strict=True))


def test_names_nest_through_lists(rng):
    X, terms, weights = rng.standard_normal((4, 2)), [RBF(), Laplace(2.0)], (Weight(3.0),) * 2
    kernel = 2.0 * Mixture(terms, weights)
    changes = {"k2__terms__1__width": 5.0, "k2__weights__0__value": 7.0}
    expected = 2 * (7 * RBF()(X) + 3 * Laplace(5.0)(X))
    assert hyperparameter_values(kernel).items() <= kernel.get_params().items()
    assert_near(with_hyperparameters(kernel, changes)(X), expected, 1e-14)
    assert_near(clone(kernel.set_params(**changes))(X), expected, 1e-14)
    assert (terms[1].width, weights[0].value) == (2.0, 3.0)
    assert kernel.gradient(X)["k2__weights__1__value"] == pytest.approx(2 * Laplace(5.0)(X).sum())
    with pytest.raises(InputError, match="no parameter 'terms__2__width'"):
        kernel.set_params(k2__terms__2__width=1.0)


def test_a_subclass_of_a_record_keeps_its_attributes():
    class Labelled(Weight):
        def __init__(self, label):
            super().__init__(1.0)
            self.label = label

    changed = with_hyperparameters(Mixture([RBF()] * 2, [Labelled("a")] * 2), {"weights__1__value": 4.0})
    assert [(weight.label, weight.value) for weight in changed.weights] == [("a", 1.0), ("a", 4.0)]


def test_only_the_wanted_derivatives_are_computed(rng):
    class Unmoved(Laplace):
        def tile(self, X, Y):
            assert self.width == 1
            return super().tile(X, Y)

    X, whole = rng.standard_normal((4, 2)), (slice(0, 4), slice(0, 4))
    gradient = contracted_gradient(2.0 * Unmoved(), X, X, lambda tile: np.ones((4, 4)), [whole], names=["k1__value"])
    assert gradient.parameters == {"k1__value": pytest.approx(Laplace()(X).sum())}


@pytest.mark.parametrize(
    "kernel",
    [Tilted(0.0), Tilted(-0.5), Tilted(-1e-14), declared("signed")(1e-14), declared((0, 1))(0), declared((0, 1))(1)],
)
def test_derivatives_by_a_parameter_that_is_signed_zero_or_on_a_bound(kernel, rng):
    X = rng.uniform(0, 2, (5, 1))
    assert kernel.gradient(X)["tilt"] == pytest.approx(np.sum((X + X.T) * kernel(X)), rel=1e-7)


def test_the_derivative_by_a_period_over_many_cycles(rng):
    X, kernel = rng.uniform(0, 1e5, (6, 1)), Periodic(0.7)
    assert Numerical(kernel).gradient(X)["kernel__period"] == pytest.approx(kernel.gradient(X)["period"], rel=1e-4)


INPUTS = {
    "a constant column": (RBF(), [[0.1, 1], [0.1, 2], [0.1, 3]], [[1, 1]]),
    "a column of rounding errors": (RBF(), [[1e-17, 1], [-3e-17, 2], [0, 3]], [[1, 1]]),
    "one row of zeros": (RBF(), [[0, 0]], [[1, 1]]),
    "time stamps": (RBF(), [[1.7e9], [1.7e9 + 1]], [[1.7e9 + 0.3]]),
    "a range far beyond the length scale": (RBF(), [[0.5], [1e6 + 1]], [[0], [1e6]]),
    "tiny units": (RBF(1e-9), [[0], [1e-9]], [[3e-10]]),
    "huge units": (RBF(1e9), [[0], [1e9]], [[3e8]]),
    "close to the domain's end": (kernels.Warped(RBF()), [[1e-8], [0.5]], [[2e-8], [1]]),
    "a row whose entries vanish": (kernels.Polynomial(1, 0.0), [[1, -1]], [[1, 1]]),
}


@pytest.mark.parametrize(("kernel", "X", "Y"), INPUTS.values(), ids=INPUTS)
def test_numerical_derivatives_by_inputs_agree_with_formulas(kernel, X, Y):
    np.testing.assert_allclose(Numerical(kernel).input_gradient(X, Y), kernel.input_gradient(X, Y), 1e-6, 1e-15)


def test_the_slope_of_your_own_warp_near_zero():
    X = np.array([[1e-17], [0.0], [0.3]])
    slopes = kernels.Warped(kernels.Polynomial(1, 0.0), np.exp).input_gradient(X, [[0.0]])
    np.testing.assert_allclose(slopes, np.exp(X), rtol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "positive", "bounds"),
    [
        (Tilted(0.5), True, (-np.inf, np.inf)),
        (Tilted(-0.5), False, (-np.inf, np.inf)),
        (declared("signed")(0.5), False, (-np.inf, np.inf)),
        (declared((-1, 1))(0.5), False, (-1, 1)),
        (declared((0.1, 2))(0.5), True, (0.1, 2)),
    ],
)
def test_a_prior_follows_the_range_through_wrappers(kernel, positive, bounds):
    guess = suggested_priors(1.0 * kernels.Columns(kernel, 0), np.eye(2), 1.0)["k2__kernel__tilt"]
    assert (guess.centre, guess.positive, guess.bounds) == (kernel.tilt, positive, bounds)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (Tilted(-0.1), -0.5),
        (declared("signed")(0.2), -0.5),
        (declared("signed")(0), -0.5),
        (declared((-0.2, 1))(0), -0.2),
        (declared((-1, 1))(1), -0.5),
    ],
)
def test_signed_and_bounded_parameters_are_fitted(start, expected, rng):
    X = np.linspace(-6, 6, 40)[:, None]
    y = rng.multivariate_normal(np.zeros(40), Tilted(-0.5)(X) + 1e-4 * np.eye(40))
    model = wk.GPRegressor(start, 1e-4, normalize_y=False, mean=0.0, fixed=["noise_variance"]).fit(X, y)
    assert model.kernel_.tilt == pytest.approx(expected, abs=0.1)


def amplitudes(kernel, X, variance):
    return [guess.centre for name, guess in suggested_priors(kernel, X, variance).items() if name.endswith("value")]


def test_terms_get_equal_shares_in_any_bracketing(rng):
    X, term = rng.standard_normal((9, 2)), 1.0 * RBF()
    for kernel in term + term + term + 1.0, 1.0 + (term + (term + term)), (term + 1.0) + (term + term):
        assert amplitudes(kernel, X, 8.0) == [2.0] * 4


def test_a_products_priors_do_not_depend_on_its_order(rng):
    X = rng.standard_normal((9, 2))
    for kernel in (1.0 * RBF()) * (1.0 * Periodic()), RBF() * 1.0 * Periodic() * 1.0:
        assert amplitudes(kernel, X, 9.0) == [3.0, 3.0]
    first, last = suggested_priors(NNGP() * RBF(), X, 1e3), suggested_priors(RBF() * NNGP(), X, 1e3)
    assert first["k1__weight_variance"].centre == last["k2__weight_variance"].centre > 2


def test_a_network_on_calendar_years_warns_and_the_remedy_works(rng):
    years = np.linspace(1990, 2020, 40)[:, None]
    signal = np.sin(years[:, 0] / 3)
    y, model = signal + 0.1 * rng.standard_normal(40), wk.GPRegressor(1.0 * kernels.Scaled(NNGP()))
    with pytest.warns(RuntimeWarning) as caught:
        clone(model).set_params(optimize=False).fit(years, y)
    assert any("does not centre them: subtract each feature's mean" in str(warning.message) for warning in caught)
    assert_near(model.fit(years - years.mean(), y).predict(years - years.mean()), signal, 0.2)
    assert_near(make_pipeline(StandardScaler(), model).fit(years, y).predict(years), signal, 0.2)
