"""`check_kernel` passes every built-in kernel and the guide's example, and names the fault in kernels that have one."""

import runpy
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import widekern as wk
from helpers import Laplace, assert_near
from widekern import InputError, kernels, layers
from widekern.kernels import Gradient, Guess
from widekern.testing import check_kernel

EXAMPLE = Path(__file__).parent.parent / "docs" / "contributing" / "kernel.py"
BUILT_IN = [
    kernels.Stochastic(),
    kernels.Stochastic("erf", np.inf, bias_variance=0.3),
    kernels.ArcCosine(0, 2),
    kernels.NNGP(),
    kernels.NTK(),
    kernels.Network([layers.Dense(1.5, 0.1), layers.Gelu(), layers.Dense()], "ntk"),
    kernels.RBF([0.5, 1.0, 2.0]),
    kernels.Matern(0.4, 0.5),
    kernels.Matern(0.4, 3.3),
    kernels.Laplacian([0.5, 1.0, 2.0]),
    kernels.Stretched(kernels.RBF(), [[1.0, 3.0], [0.5, 1.0], [2.0, 0.1]], [0.0, 0.2, -1.0], 0.9),
    kernels.Projected(kernels.Matern(), [[1.0, 0.3], [-0.5, 1.0], [0.0, 2.0]], origin=0.5),
    kernels.Brownian(),
    kernels.Polynomial(3, 0.0),
    kernels.Constant(2.0),
    kernels.Periodic([0.3, 1.0, 2.0]),
    kernels.RationalQuadratic(),
    kernels.Linear(),
    kernels.Hermite(bias_variance=0.2),
    kernels.Bochner(n_samples=64),
    kernels.RandomLayer(n_samples=64),
    kernels.MonteCarlo(kernels.RBF(3.0), n_samples=64),
    kernels.Scaled(kernels.Matern(), [0.5, 1.0, 2.0]),
    kernels.Oblique([0.5, 1.0, 2.0], [0.7, 0.0, -1.2], nu=1.5),
    kernels.Oblique(0.8, 0.3),
    kernels.SpaceTime(0.8, [0.5, 1.5], nu=1.5),
    kernels.Columns(kernels.RBF(), [2, 0]),
    kernels.Warped(kernels.RBF(), "logit", 1),
    kernels.Warped(kernels.RBF(), lambda x: np.log(x) ** 3),
    kernels.Envelope(kernels.RBF(), -0.3, 2.0),
    kernels.Envelope(kernels.RBF(), function=lambda X: X[:, 0] - X[:, 1]),
    (2.0 * kernels.RBF() + 0.5) * kernels.NNGP() + Laplace(),
]
ON_THE_GLOBE = kernels.LonLat(kernels.Matern(3000.0))
OF_ONE_INPUT = [kernels.Gibbs(), kernels.SHO(), kernels.SpectralMixture()]


@pytest.mark.parametrize("kernel", BUILT_IN, ids=lambda kernel: type(kernel).__name__)
def test_built_in_kernels_conform(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("kernel", BUILT_IN + OF_ONE_INPUT, ids=lambda kernel: type(kernel).__name__)
def test_built_in_kernels_have_gradients_without_the_warning_of_differences(kernel, rng):
    X = rng.uniform(0.05, 0.95, (4, 1 if any(kernel is other for other in OF_ONE_INPUT) else 3))
    assert all(np.isfinite(slope).all() for slope in (kernel.input_gradient(X, X), *kernel.gradient(X).values()))


def test_every_built_in_kernel_is_listed():
    """`Coregional` and `Nodes` are tested with the models, since they take whole numbers that cannot be varied."""
    classes = {
        value for value in vars(kernels).values() if isinstance(value, type) and issubclass(value, kernels.Kernel)
    }
    unlisted = classes - set(map(type, [*BUILT_IN, *OF_ONE_INPUT, ON_THE_GLOBE]))
    assert unlisted == {kernels.Kernel, kernels.Coregional, kernels.Nodes}


@pytest.mark.parametrize("kernel", OF_ONE_INPUT, ids=lambda kernel: type(kernel).__name__)
def test_kernels_of_one_input_conform(kernel, rng):
    check_kernel(kernel, rng.uniform(0.05, 0.95, (14, 1)))


def test_the_kernel_of_places_conforms(rng):
    check_kernel(ON_THE_GLOBE, rng.uniform([-180, -85], [180, 85], (14, 2)))


def test_a_convolutional_network_conforms(rng):
    network = kernels.Network([layers.Conv((2, 2), 2.0, 0.1), layers.Relu(), layers.GlobalAvgPool(), layers.Dense()])
    check_kernel(network, rng.standard_normal((6, 3, 3, 1)))


def variant(**members):
    return type("Faulty", (Laplace,), members)()


def writes_to_its_inputs(self, X, Y):
    X /= 2
    return Laplace.tile(self, X, Y)


def shares_work_space(self, X, Y):
    self.rows = X
    time.sleep(0.001)
    return Laplace.tile(self, self.rows, Y)


def cancels(self, X, Y):
    return Laplace.tile(self, (X + 1e5) - 1e5, (Y + 1e5) - 1e5)


def divides_by_distance(self, X, Y, weights, wanted):
    distances = np.abs(X[:, None] - Y[None]).sum(axis=2)
    with np.errstate(invalid="ignore"):
        return Gradient({"width": np.sum(weights * self.tile(X, Y) * distances**2 / distances) / self.width**2})


class DerivesItsRate(Laplace):
    def __init__(self, width=1.0):
        self.width = width
        self.rate = 1 / width

    def tile(self, X, Y):
        return Laplace(1 / self.rate).tile(X, Y)


class DoublesItsWidth(Laplace):
    def __init__(self, width=1.0):
        self.width = 2 * width


class HoldsALock(Laplace):
    def __init__(self, width=1.0):
        self.width = width
        self.lock = threading.Lock()


FAULTS = [
    (variant(hyperparameters=("height",)), "'height' is not an argument"),
    (variant(hyperparameters={"width": "big"}), "must declare its hyperparameter 'width'"),
    (variant(hyperparameters={"width": (2, 3)}), "width must be from 2 to 3"),
    (variant(tile=lambda self, X, Y: Laplace.tile(self, Y, X)), r"has shape \(3, 24\)"),
    (variant(tile=lambda self, X, Y: X.missing), "its results: it raised AttributeError"),
    (variant(tile=writes_to_its_inputs), "writes to its inputs"),
    (variant(tile=lambda self, X, Y: np.random.default_rng().random((len(X), len(Y)))), "two calls differ"),
    (variant(fill_tile=lambda self, X, Y, out: None), "every entry"),
    (variant(fill_tile=lambda self, X, Y, out: out.fill(1)), "tile and fill_tile disagree"),
    (variant(tile=lambda self, X, Y: Laplace.tile(self, X - X.mean(), Y - Y.mean())), "which other rows"),
    (variant(tile=lambda self, X, Y: Laplace.tile(self, X, Y) + np.eye(len(X), len(Y))), "which other rows"),
    (variant(tile=lambda self, X, Y: np.exp(X[:, :1] - Y[:, 0])), r"symmetry: k\(x, y\) differs"),
    (variant(diag=lambda self, X: np.full(len(X), 2.0)), "its diagonal: .* is 2, where 1 is expected"),
    (variant(tile=lambda self, X, Y: 1.0 * (Laplace.tile(self, X, Y) > 0.5)), "has the eigenvalue -"),
    (variant(tile=shares_work_space), "threads: "),
    (variant(tile=cancels), "float32 inputs give other values"),
    (DoublesItsWidth(), "copies: "),
    (HoldsALock(), "copies: .*cannot pickle"),
    (DerivesItsRate(), "setting width has another effect"),
    (variant(suggest_priors=lambda self, X, variance: {"size": Guess(1.0)}), "a prior for 'size'"),
    (variant(suggest_priors=lambda self, X, variance: {"width": Guess(-1.0)}), "centre of width"),
    (variant(weighted_gradient=lambda *arguments: {"width": 1.0}), "must return a widekern.kernels.Gradient"),
    (variant(weighted_gradient=lambda *arguments: Gradient({"width": 1.0})), "by width disagrees"),
    (variant(weighted_gradient=lambda self, X, *others: Gradient(x=0 * X)), "by X disagrees"),
    (variant(weighted_gradient=divides_by_distance), "not finite where x = y"),
]


@pytest.mark.parametrize(("kernel", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_each_fault_is_named(kernel, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(InputError, match="must be an instance"):
        check_kernel(Laplace)
    with pytest.raises(InputError, match="at least 4 examples"):
        check_kernel(Laplace(), np.eye(3))


def test_the_guides_kernel_conforms_and_is_fitted(rng):
    powered = runpy.run_path(str(EXAMPLE))["PoweredExponential"]
    check_kernel(powered(0.7, 1.3))
    check_kernel(powered(0.7, 2.0))
    X = rng.uniform(0, 10, (150, 1))
    assert_near(powered(2.0, 1.0)(X), kernels.Matern(2.0, 0.5)(X), 1e-12)
    y = np.linalg.cholesky(powered(2.0, 1.4)(X)) @ rng.standard_normal(150)
    model = wk.GPRegressor(1.0 * powered(1.0, 0.8), 1e-8, fixed=["noise_variance"]).fit(X, y)
    assert model.kernel_.k2.power == pytest.approx(1.4, abs=0.2)
