"""Networks' variances as hyperparameters, and the range of depths that a precision can carry."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import widekern as wk
from helpers import assert_near
from widekern import InputError, kernels, layers
from widekern.kernels import differences
from widekern.kernels.operations import suggested_priors
from widekern.layers import Conv, Coupled, Dense, Flatten, Gelu, GlobalAvgPool, Relu, Residual

CHAIN = [Flatten(), Dense(1.5, 0.2), Coupled("relu", 2.0), Dense(0.7), layers.Erf(), Dense(1.2, 0.1)]
BLOCKS = [Conv(2, 1.5), Residual([Relu(), Conv(2, 0.5, 0.1)], [Dense(2.0)]), layers.Exp(), GlobalAvgPool(), Dense(2, 1)]
SCALE_FREE = [Conv(2, 1.5, 0.1), Relu(), Conv(2, 3.0), layers.Abs(), Flatten(), Dense(0.5)]


def test_nested_names_change_one_position_of_a_shared_layer():
    shared = [Conv(3), Relu()] * 3
    network = kernels.Network([*shared, Residual([Dense(), Coupled(), Dense()]), Flatten(), Dense()])
    changes = {"layers__2__weight_variance": 3.0, "layers__6__layers__1__alpha": 2.0}
    changed = clone(network).set_params(**changes)
    assert changes.items() <= changed.get_params().items()
    assert changes.keys() <= set(network.hyperparameters)
    assert changed.layers[:6] == [Conv(3), Relu(), Conv(3, 3.0), Relu(), Conv(3), Relu()]
    network.set_params(layers__0__bias_variance=1.0)
    assert shared == [Conv(3), Relu()] * 3
    assert len({Conv(3), Conv(3), Conv(3, 2.0)}) == 2
    with pytest.raises(InputError, match="weight_variance must be"):
        network.set_params(layers__0__weight_variance=-1)


def test_a_grid_search_over_a_layers_variance(rng):
    X = rng.standard_normal((30, 2))
    model = wk.KernelRidgeRegressor(kernels.Network([Dense(), layers.Sin(), Dense()]), 1e-3)
    grid = {"kernel__layers__0__weight_variance": [1e-4, 2.0, 100.0]}
    search = GridSearchCV(model, grid, cv=3).fit(X, np.sin(2 * X[:, 0]))
    assert search.best_estimator_.kernel_.layers[0] == Dense(2.0)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("architecture", [CHAIN, BLOCKS, SCALE_FREE], ids=["chain", "blocks", "scale-free"])
def test_gradients_match_one_sided_differences(architecture, kind, rng):
    X, Y, weights = rng.standard_normal((3, 3, 2)), rng.standard_normal((4, 3, 2)), rng.standard_normal((3, 4))
    network, step = kernels.Network(architecture, kind), 1e-5
    gradient = network.gradient(X, Y, weights)
    assert gradient.keys() == set(network.hyperparameters)
    for name, slope in gradient.items():
        values = network.get_params()[name] + step * np.arange(3)
        totals = [np.sum(weights * clone(network).set_params(**{name: value})(X, Y)) for value in values]
        assert slope == pytest.approx(np.dot([-1.5, 2, -0.5], totals) / step, rel=1e-5, abs=1e-7), name


def test_chains_and_scale_free_layers_need_no_differences(monkeypatch, rng):
    monkeypatch.setattr(differences, "_adaptive_slopes", None)
    X = rng.standard_normal((4, 8, 8))
    by_layer = kernels.Network([*[Dense(2.0), Relu()] * 40, Dense(2.0)], "ntk").gradient(X)
    for name, slope in kernels.NTK(40, "relu", 2.0, 0.0).gradient(X).items():
        assert sum(value for key, value in by_layer.items() if key.endswith(name)) == pytest.approx(slope)
    model = wk.GPRegressor(kernels.myrtle5()).fit(X, X[:, 0, 0])
    assert model.kernel_.layers[-1] != Dense(2.0)


@pytest.mark.parametrize("scale", [1.0, 1e3])
def test_a_network_fits_as_well_as_the_identical_nngp(scale, rng):
    X = rng.standard_normal((50, 2))
    y = 30 * np.abs(X[:, 0] - 1) + rng.standard_normal(50)
    tied = wk.GPRegressor(kernels.NNGP(1), normalize_y=False).fit(X, y)
    network = kernels.Network([Dense(2, 0.1), Relu(), Dense(2, 0.1)])
    untied = wk.GPRegressor(network, normalize_y=False).fit(scale * X, y)
    assert untied.log_marginal_likelihood() > tied.log_marginal_likelihood() - 0.5
    assert_near(untied.predict(scale * X), tied.predict(X), 0.02)


def test_a_default_fit_takes_all_of_a_deep_networks_variances(rng):
    priors = suggested_priors(kernels.resnet32(), rng.standard_normal((30, 8, 8)), 1.0)
    assert sum(guess.centre > 0 for guess in priors.values()) == 34


def test_input_gradient_by_a_column_that_does_not_vary():
    network, X, Y = kernels.Network([Dense(), Gelu(), Dense()]), np.array([[0.3, 1], [0.3, 2], [0.3, 3]]), [[1, 1]]
    expected = (network(X + np.array([1e-6, 0]), Y) - network(X - np.array([1e-6, 0]), Y))[:, 0] / 2e-6
    assert_near(network.input_gradient(X, Y)[:, 0], expected, 1e-6)


def halving(depth, *start):
    """A network whose variance halves in each layer."""
    return kernels.Network([*start, *[Dense(), Relu()] * depth, Dense()])


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        (kernels.Stochastic(depth=80), np.float32),
        (kernels.Stochastic(depth=600), np.float64),
        (1.0 * kernels.Scaled(kernels.Stochastic(depth=600)), np.float32),
        (halving(170, Dense(), layers.Abs()), np.float32),
        (halving(1100, Dense(), layers.Abs()), np.float64),
        (kernels.Network([*halving(1100).layers, layers.Step(), Dense()]), np.float64),
        (kernels.Network([Conv(1), GlobalAvgPool(), *[Dense(1e-3)] * 20]), np.float32),
    ],
    ids=["float32", "float64", "wrapped", "general float32", "general float64", "hidden by a step", "linear"],
)
def test_underflow_is_an_error(kernel, precision):
    with pytest.raises(InputError, match="underflows float"):
        kernel(np.eye(3, dtype=precision)[..., None])


def test_small_variances_that_a_precision_can_hold_are_right():
    for start in [], [Dense(), layers.Abs()]:
        assert halving(90, *start).diag(np.ones((1, 2), np.float32)) / 2.0**-90 == pytest.approx(1, rel=1e-5)
        assert halving(900, *start).diag(np.ones((1, 2))) / 2.0**-900 == pytest.approx(1)
    assert not halving(5)(np.zeros((2, 2))).any()


def test_a_float32_solve_is_right_or_refused_at_any_depth(rng):
    X = rng.standard_normal((30, 3))
    single, double = (
        wk.KernelRidgeRegressor(kernels.Stochastic(depth=45), 0.01, dtype=d) for d in ("float32", "float64")
    )
    assert_near(single.fit(X, X[:, 0]).predict(X), double.fit(X, X[:, 0]).predict(X), 1e-3)
    with pytest.raises(InputError, match="underflows float32"):
        single.set_params(kernel__depth=61).fit(X, X[:, 0])


class Gain(layers.Layer):
    """A layer with a hyperparameter that is not a dataclass."""

    hyperparameters = ("factor",)

    def __init__(self, factor):
        self.factor = factor

    def limit(self, covariance):
        return covariance.replace(self.factor**2 * covariance.nngp, self.factor**2 * covariance.ntk)

    def finite(self, x, weights):
        return self.factor * x


def test_a_plain_class_keeps_its_fitted_hyperparameter_in_a_model_file(rng, tmp_path):
    X = rng.standard_normal((20, 1))
    network = kernels.Network([Dense(1.0, 0.1), Gain(1.0), layers.Erf(), Dense()])
    model = wk.GPRegressor(network).fit(X, np.tanh(3 * X[:, 0]) + 0.05 * rng.standard_normal(20))
    wk.save(model, tmp_path / "model.wk")
    assert wk.load(tmp_path / "model.wk", kernel=network).kernel_.layers[1].factor == model.kernel_.layers[1].factor
    assert model.kernel_.layers[1].factor != network.layers[1].factor == 1


def test_inference_with_a_regulariser_relative_to_the_diagonal(rng):
    X, X_test, y = rng.standard_normal((8, 2)), rng.standard_normal((3, 2)), 5 + rng.standard_normal(8)
    network = kernels.Network(CHAIN)
    noise = 0.01 * network.diag(X).mean()
    gain = np.linalg.solve(network(X) + noise * np.eye(8), network(X, X_test)).T
    model = wk.GPRegressor(network, noise_variance=noise, optimize=False, normalize_y=False).fit(X, y)
    mean, covariance = model.predict(X_test, return_cov=True)
    assert_near(mean, gain @ y, 1e-9)
    assert_near(covariance, network(X_test) - gain @ network(X, X_test), 1e-8)
    assert_near(wk.KernelRidgeRegressor(network, 0.01).fit(X, y).predict(X_test), mean, 1e-7)
