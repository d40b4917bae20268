"""What every kernel must satisfy, and the classic kernels against scikit-learn's."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels

from helpers import Laplace, assert_near
from quick import slow_except
from widekern import InputError, kernels
from widekern.kernels.operations import warn_if_collapsed

KERNELS = [
    *(kernels.Stochastic(activation, 2.0, 3, 1.5, 0.2) for activation in ("relu", "step", "erf")),
    *(kernels.ArcCosine(order, 2) for order in range(3)),
    kernels.NNGP(),
    kernels.NTK(),
    kernels.NTK(activation="erf"),
    kernels.RBF(2.0),
    *(kernels.Matern(2.0, nu) for nu in (0.5, 0.8, 1.5, 2.5)),
    kernels.Polynomial(3),
    kernels.Periodic(3.0),
    kernels.Scaled(kernels.Columns(kernels.Warped(kernels.NNGP(), np.tanh), [0]), 2.0),
    (kernels.RBF() + 0.5) * kernels.NNGP() + 2 * Laplace(),
]
ROWS = arrays(
    float, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(-40, 40).map(lambda n: n / 8)
)


@pytest.mark.parametrize("kernel", slow_except(KERNELS, KERNELS[0], *KERNELS[-2:]), ids=str)
@given(X=ROWS)
def test_gram_matrices_are_covariances(kernel, X):
    K = kernel(X)
    np.testing.assert_array_equal(K, K.T)
    assert np.linalg.eigvalsh(K).min() >= -1e-7 * K.max()
    assert_near(kernel.diag(X), np.diag(K), 1e-12)
    assert_near(kernel.tile(X[::-1], X), K[::-1], 1e-7)
    single = kernel(X.astype(np.float32))
    assert single.dtype == np.float32
    assert_near(single, K, 2e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_copies_give_the_same_matrix(kernel, rng):
    X = rng.standard_normal((4, 3))
    for copy in clone(kernel), pickle.loads(pickle.dumps(kernel)):
        np.testing.assert_array_equal(copy(X), kernel(X))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (kernels.RBF([0.5, 1, 3]), sk.RBF([0.5, 1, 3])),
        *((kernels.Matern(1.3, nu), sk.Matern(1.3, nu=nu)) for nu in (0.5, 1.5, 2.5, 3.7, np.inf)),
        (kernels.Polynomial(3, 4.0), sk.DotProduct(2.0) ** 3),
    ],
    ids=str,
)
def test_classic_kernels_match_scikit_learn(ours, theirs, rng):
    X, Y = rng.standard_normal((40, 3)), rng.standard_normal((700, 3))
    assert_near(ours(X, Y), theirs(X, Y), 1e-13)


def test_distances_survive_a_large_offset_and_range(dtype, rng):
    X = (1e5 + np.concatenate([rng.uniform(0, 3, 20), rng.uniform(9000, 9003, 20)]))[:, None].astype(dtype)
    expected = np.exp(-np.abs(X.astype(float) - X.T))
    assert_near(kernels.Matern(nu=0.5)(X), expected, 1e-13 if dtype == np.float64 else 1e-6)


def test_brownian_is_the_minimum():
    np.testing.assert_array_equal(kernels.Brownian()([[1, 2], [3, 1]]), [[2, 1], [1, 3]])
    with pytest.raises(InputError, match="cannot be negative"):
        (kernels.RBF() + kernels.Brownian())([[1.0]], [[-1.0]])


def test_expressions_follow_matrix_arithmetic(rng):
    X = rng.standard_normal((6, 2))
    a, b, c = kernels.RBF(), kernels.NNGP(), kernels.Polynomial()
    A, B, C = a(X), b(X), c(X)
    assert_near(((a + b) * c)(X), (A + B) * C, 1e-14)
    assert_near((np.float64(2) * a + b * c * 3 + 1)(X), 2 * A + 3 * B * C + 1, 1e-14)
    assert_near(sum([a, b, c])(X), A + B + C, 1e-14)
    assert repr(2 * (a + b)) == "2 * (RBF() + NNGP())"


def test_any_layout_and_type_of_input(rng):
    images = rng.integers(0, 9, (5, 4, 4, 2))
    expected = kernels.NNGP()(images.reshape(5, -1).astype(float))
    for X in images, images.tolist(), np.asfortranarray(images), images.astype(">f8"), images.astype(np.uint8):
        assert_near(kernels.NNGP()(X), expected, 1e-14)
    assert kernels.NNGP()(images.astype(np.float32), images).dtype == np.float64


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        ([[1.0, np.nan]], None, r"X contains NaN, first at index \[0, 1\]"),
        ([[1.0]], [[np.inf]], "Y contains infinity"),
        (np.empty((0, 2)), None, "X is empty"),
        ([1.0, 2.0], None, "reshape"),
        ([[1.0]], [[1.0, 2.0]], r"shape \(1,\), but those in Y \(2,\)"),
        ([["a"]], None, "real numbers"),
        ([[1j]], None, "real numbers"),
    ],
)
def test_bad_input(X, Y, message):
    with pytest.raises(InputError, match=message):
        kernels.Stochastic()(X, Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.Stochastic("swish"), "activation must be one of"),
        (lambda: kernels.Stochastic(alpha=-1), "alpha"),
        (lambda: kernels.NNGP(depth=1.5), "depth"),
        (lambda: kernels.NTK(activation="step"), "no NTK"),
        (lambda: kernels.ArcCosine(order=3), "order"),
        (lambda: kernels.RBF([1, 0]), "length_scale"),
        (lambda: kernels.RBF([1, 2, 3])([[1, 2]]), "3 entries, but the inputs have 2"),
        (lambda: -1 * kernels.RBF(), "constant"),
        (lambda: (2 * kernels.NNGP()).set_params(k2__depth=0)([[1]]), "depth"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_faulty_user_kernel_is_named():
    class Faulty(Laplace):
        def tile(self, X, Y):
            return np.ones(len(Y))

    with pytest.raises(InputError, match=r"Faulty.tile has shape \(2,\)"):
        Faulty()(np.eye(2))
    with pytest.raises(TypeError, match=r"subclass kernels\.Kernel"):
        type("Ignored", (kernels.RBF,), {"tile": Faulty.tile})


def test_scikit_learns_kernel_methods_take_a_kernel(rng):
    X, Y, kernel = rng.standard_normal((20, 3)), rng.standard_normal((5, 3)), 2.0 * kernels.NNGP()
    assert_near(pairwise_kernels(X, Y, metric=kernel), kernel(X, Y), 1e-14)
    features = Nystroem(kernel, n_components=20).fit_transform(X)
    assert_near(features @ features.T, kernel(X), 1e-9)
    expected = KernelPCA(2, kernel="precomputed").fit(kernel(X)).transform(kernel(Y, X))
    assert_near(KernelPCA(2, kernel=kernel).fit(X).transform(Y), expected, 1e-9)


class Doubled(kernels.Kernel):
    def __init__(self, kernel):
        self.kernel = kernel

    def tile(self, X, Y):
        return 2 * self.kernel.tile(X, Y)

    def diag(self, X):
        return 2 * self.kernel.diag(X)


WRAPPERS = {
    "product": lambda kernel: 1.0 * kernel,
    "sum": lambda kernel: kernels.RBF() + kernel,
    "scaled": lambda kernel: 1.0 * kernels.Scaled(kernel, 2.0),
    "columns": lambda kernel: kernels.Columns(kernels.Warped(kernel, np.tanh), [0, 1]),
    "envelope": lambda kernel: kernels.Envelope(kernel, function=lambda X: X[:, 0]),
    "a user's": Doubled,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_constant_network_warns_through_any_wrapper(wrap, rng):
    X, constant = rng.standard_normal((9, 3)), kernels.NNGP(200, "erf", 0.5, 1.0)
    for use in wrap(constant), partial(warn_if_collapsed, wrap(constant)):
        with pytest.warns(RuntimeWarning, match="numerically constant"):
            use(X)
    assert np.ptp(wrap(kernels.NNGP())(X)) > 0.1  # and a sound one does not warn


def test_a_kernel_too_small_for_its_precision_is_refused():
    with pytest.raises(InputError, match=r"underflows float32.*Use float64"):
        (1e-60 * kernels.RBF())(np.eye(2, dtype=np.float32))
    assert (1e-60 * kernels.RBF())(np.eye(2))[0, 0] == 1e-60
