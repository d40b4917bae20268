"""The scalar formulas, against arbitrary precision and against the integrals that define them."""

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special

from helpers import assert_near
from widekern import kernels
from widekern.compute import duals

CORRELATIONS = np.concatenate([np.linspace(-1, 1, 201), 1 - np.logspace(-15, -3, 13), np.logspace(-12, -3, 4)])
CLOSED_FORMS = {
    duals.STEP: lambda r, t: (mp.pi - t) / (2 * mp.pi),
    duals.RELU: lambda r, t: (mp.sin(t) + (mp.pi - t) * r) / (2 * mp.pi),
    duals.RELU_SQUARED: lambda r, t: (3 * r * mp.sin(t) + (mp.pi - t) * (1 + 2 * r * r)) / (8 * mp.pi),
    duals.ARCSIN: lambda r, t: mp.asin(r) / (2 * mp.pi),
}


@pytest.mark.parametrize("kind", CLOSED_FORMS)
def test_shapes_are_accurate_to_rounding(kind):
    with mp.workdps(40):
        expected = [float(CLOSED_FORMS[kind](mp.mpf(r), mp.acos(r))) for r in CORRELATIONS]
    assert_near(duals.evaluate(kind, CORRELATIONS), expected, 1e-15)


@pytest.mark.parametrize("kind", [*CLOSED_FORMS, duals.STEP_SLOPE, duals.IDENTITY, duals.ONE])
def test_each_shape_names_its_derivative(kind):
    r, step = np.linspace(-0.9, 0.9, 37), 1e-6
    difference = (duals.evaluate(kind, r + step) - duals.evaluate(kind, r - step)) / (2 * step)
    np.testing.assert_allclose(duals.evaluate(duals.DERIVATIVE[kind], r), difference, atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "activation"),
    [
        (kernels.Stochastic("relu", depth=1), lambda z: max(z, 0)),
        (kernels.Stochastic("step", depth=1), lambda z: z > 0),
        (kernels.Stochastic("erf", depth=1), special.erf),
        (kernels.ArcCosine(order=2), lambda z: 2**0.5 * max(z, 0) ** 2),
    ],
)
def test_single_layers_match_quadrature(kernel, activation):
    x, y = np.array([1.2, 0.0]), np.array([-0.4, 0.7])

    def integrand(radius, angle):
        w = radius * np.array([np.cos(angle), np.sin(angle)])
        return activation(w @ x) * activation(w @ y) * radius * np.exp(-(radius**2) / 2) / (2 * np.pi)

    kinks = np.sort((np.arctan2([x[1], y[1]], [x[0], y[0]])[:, None] + [-np.pi / 2, np.pi / 2]).ravel() % (2 * np.pi))
    expected = integrate.nquad(integrand, [(0, 10), (0, 2 * np.pi)], opts=[{}, {"points": kinks}])[0]
    assert kernel([x], [y])[0, 0] == pytest.approx(expected, rel=1e-7)


def test_exponential_keeps_its_relative_accuracy_until_it_underflows(dtype):
    limit = 13 if dtype == np.float32 else 37
    x = (np.arange(0, limit * 16) / 16).astype(dtype)[:, None]  # squares that are exact in both precisions
    values = kernels.RBF()(x, np.zeros((1, 1), dtype))
    np.testing.assert_allclose(values, np.exp(-(x.astype(float) ** 2) / 2), rtol=3 * np.finfo(dtype).eps)
    assert kernels.RBF()(np.array([[0], [1e30]], dtype))[0, 1] == 0
