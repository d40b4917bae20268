"""The reverse-mode steps of NumPy's functions, against finite differences."""

import math
import weakref

import numpy as np
import pytest
from scipy import sparse, special

from widekern.compute import tape, transposes

MATRIX = sparse.csr_array(np.arange(6.0).reshape(3, 2))
FUNCTIONS = {
    "arithmetic": lambda x, y: -(x + 2 * y) * (1 - x) / (3 + y) ** 2 + 2**x + (+y),
    "broadcasting": lambda x, y: x[:, :1] * y[0, :, :1] + np.broadcast_to(y[0, 0], (2, 3, 4)),
    "slices": lambda x, y: x[::-1, 1:, None] * y[1, 2, 3],
    "repeated indices": lambda x, y: x[[0, 0, 1], :, [3, 3, 2]] + y[y > 0.5].sum(),
    "axes": lambda x, y: np.moveaxis(x, 0, 2).reshape(4, -1).T + y.transpose(2, 0, 1).swapaxes(0, 1).reshape(6, 4),
    "copies": lambda x, y: np.tile(np.roll(x, 1, 2), 2) * np.repeat(np.flip(y, 1), 2, axis=2),
    "padding": lambda x, y: np.pad(x, 1) * np.pad(y, [(2, 0), (1, 1), (0, 2)], mode="wrap"),
    "diagonals": lambda x, y: np.trace(x, axis1=1, axis2=2) * np.triu(y[0]).diagonal()[:2],
    "joins": lambda x, y: np.concatenate([np.stack([x, y], -1), np.ones((2, 3, 4, 1)), x[..., None]], axis=-1),
    "reductions": lambda x, y: x.sum(1) * y.mean(axis=(0, 2), keepdims=True)[0, :2] + x.max(axis=1) * y.min(),
    "spreads": lambda x, y: x.std(axis=1, keepdims=True) + np.cumsum(y, axis=2) * np.var(x),
    "choices": lambda x, y: np.where(x > y, x, 2 * y) * np.clip(x, 0.3, 0.6),
    "products": lambda x, y: (x @ y[0].T) @ y[1, :, 0] + x[0, :, 0] @ y @ y[0, 0] @ np.ones((2, 3)),
    "tensordot": lambda x, y: np.tensordot(x, y, ([0, 2], [0, -1])) + np.dot(x[0], y[1].T) * np.tensordot(x, y, 3),
    "outer": lambda x, y: np.outer(x, y),
    "einsum": lambda x, y: np.einsum("aii,bjk->ak", x[..., :3], y) + np.einsum("...ij,...ij", x, y[0])[:, None],
    "einsum that broadcasts": lambda x, y: np.einsum("abc,abc->b", x[:1], y),
    "interpolation": lambda x, y: np.interp(4 * x, np.cumsum(y[0, 0]), np.array([1.0, 3, 2, 7])),
    "sparse": lambda x, y: tape.linear(MATRIX.dot, MATRIX.T.dot, x[0, :2]) * y,
    "recomputed": lambda x, y: tape.recomputed(lambda: np.exp(x) * tape.recomputed(lambda: x * np.sin(y))) * x,
    **{ufunc.__name__: lambda x, y, ufunc=ufunc: ufunc(*(x, y)[: ufunc.nin]) for ufunc in transposes._SLOPES},
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_pull_back_matches_differences(function, rng):
    point, direction = rng.uniform(0.1, 0.9, (2, 2, 3, 4)), rng.standard_normal((2, 2, 3, 4))
    variables = [tape.variable(part) for part in point]
    result = function(*variables)
    np.testing.assert_allclose(result.value, function(*point), rtol=1e-13)
    weights = rng.standard_normal(result.shape)
    ahead, behind = (np.sum(weights * function(*(point + step * direction))) for step in (1e-6, -1e-6))
    slope = np.vdot(tape.pull_back([(result, weights)], variables), direction)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def write_into(x):
    np.zeros(3)[:] = x


@pytest.mark.parametrize(
    "function",
    [
        np.asarray,
        np.sort,
        special.gamma,
        np.add.reduce,
        write_into,
        lambda x: math.exp(x[0]),
        lambda x: np.exp(x, out=np.empty(3)),
        lambda x: np.pad(x, 1, constant_values=2),
        lambda x: np.pad(x, 1, mode="mean"),
    ],
)
def test_what_cannot_be_followed_is_refused(function):
    with pytest.raises(tape.UntraceableError):
        function(tape.variable(np.ones(3)))


def test_a_recomputed_function_holds_no_intermediate_value():
    x, made = tape.variable(np.ones(3)), []

    def function():
        inner = np.exp(x)
        made.append(weakref.ref(inner.value))
        return inner * inner

    result = tape.recomputed(function)
    assert made[0]() is None
    np.testing.assert_allclose(tape.pull_back([(result, 1.0)], [x])[0], 2 * math.e**2)
