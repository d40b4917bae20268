"""Vecchia's approximation, against Cholesky factorisation, brute force and finite differences."""

import logging

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import widekern as wk
from widekern import InputError, MemoryLimitError, means
from widekern.kernels import (
    RBF,
    Columns,
    Matern,
    Oblique,
    Periodic,
    Polynomial,
    Projected,
    RationalQuadratic,
    Scaled,
    Warped,
)
from widekern.kernels.metric import Metric
from widekern.kernels.radial_terms import RadialTerms
from widekern.solvers.vecchia.tree import ABSENT, Tree

TWO_SCALES = (0.8 * Matern([0.4, 0.6], nu=1.5)).named("long") + (0.2 * Matern(0.1, nu=0.5)).named("short")
KERNELS = {
    "two scales": TWO_SCALES,
    "wrapped": 2.0 * (Scaled(Columns(RBF(0.5), 1), [0.7, 1.3]) + 0.3) * 0.5 + Matern(0.3),
    "oblique": 0.7 * Oblique([0.4, 0.6], -0.8, 1.5) + Projected(Scaled(RBF(), 0.8), [[1.0], [-2.0]]),
    "not compiled": 1.0 * RationalQuadratic([0.3, 0.5]) * Columns(Periodic(0.7), 0),
}


def field(rng, n):
    X = rng.random((n, 2))
    return X, np.sin(5 * X[:, 0]) * np.cos(3 * X[:, 1]) + X[:, 0] + 0.1 * rng.standard_normal(n)


def both(kernel, X, y, y_std=None, n_neighbours="auto", **settings):
    """Vecchia's model and the exact one, with the same hyperparameters."""
    settings = {"noise_variance": 0.01, "optimize": False} | settings
    return (
        wk.GPRegressor(kernel, solver="vecchia", n_neighbours=n_neighbours, **settings).fit(X, y, y_std),
        wk.GPRegressor(kernel, solver="cholesky", **settings).fit(X, y, y_std),
    )


def assert_same(ours, theirs, tolerance=1e-7):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = tuple(ours[name] for name in theirs), tuple(theirs.values())
    for one, other in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


@pytest.fixture
def small_head(monkeypatch):
    """With every earlier row as a neighbour, all rows would be in the first block. This makes many blocks of them."""
    targets = Tree.targets
    monkeypatch.setattr(Tree, "targets", lambda tree, n_neighbours, width: targets(tree, 3, width))


@pytest.mark.usefixtures("small_head")
@pytest.mark.parametrize("extras", ["none", "trend", "repeats", "trend and repeats", "outputs and repeats"])
@pytest.mark.parametrize("name", KERNELS)
def test_it_equals_cholesky_when_every_earlier_row_is_a_neighbour(name, extras, rng):
    (X, y), new = field(rng, 90), rng.random((7, 2)) * 1.2
    if "repeats" in extras:
        X[60:] = X[rng.integers(10, size=30)]
    y = np.column_stack([y, 3 * y[::-1]]) if "outputs" in extras else y
    mean = means.Polynomial(1) if "trend" in extras else None
    ours, exact = both(KERNELS[name], X, y, rng.uniform(0.05, 0.2, len(X)), n_neighbours=len(X), mean=mean)
    assert ours.report_.exact
    assert "approximate" not in ours.report_
    assert ours.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=1e-6)
    assert_same(*(model.log_marginal_likelihood(eval_gradient=True)[1] for model in (ours, exact)), 1e-6)
    assert_same(ours.dual_coef_, exact.dual_coef_, 1e-6)
    assert_same(ours.leave_one_out(), exact.leave_one_out())
    assert_same(ours.predict(new, return_std=True), exact.predict(new, return_std=True))
    assert_same(ours.predict(new, return_cov=True), exact.predict(new, return_cov=True))
    assert_same(ours.mean_parameters_, exact.mean_parameters_)
    assert_same(ours.mean_parameters_std_, exact.mean_parameters_std_)


def test_components_derivatives_and_functionals_equal_choleskys_too(rng):
    (X, y), new = field(rng, 70), rng.random((5, 2))
    kernel = (0.8 * Matern([0.4, 0.6])).named("long") + (0.2 * RBF(0.1)).named("short")
    ours, exact = both(kernel, X, y, n_neighbours=1000, mean=means.Polynomial(1))
    for name in "long", "short", "mean":
        assert_same(*(model.predict_component(new, name, return_cov=True) for model in (ours, exact)))
    assert_same(*(model.predict_gradient(new, return_std=True) for model in (ours, exact)), 1e-6)
    assert_same(*(model.predict_linear(new, np.ones((1, 5)), return_std=True) for model in (ours, exact)))


@pytest.mark.parametrize("name", ["two scales", "not compiled"])
def test_the_gradient_is_that_of_the_approximate_likelihood(name, rng):
    X, y = field(rng, 200)
    X[170:] = X[:30]
    settings = {"noise_variance": 0.01, "optimize": False, "mean": means.Polynomial(1)}
    model = wk.GPRegressor(KERNELS[name], solver="vecchia", n_neighbours=10, **settings).fit(X, y)
    value, gradient = model.log_marginal_likelihood(eval_gradient=True)
    assert value == pytest.approx(model.log_marginal_likelihood_)
    moves = {key: 1e-5 * point * rng.standard_normal(np.shape(point)) for key, point in model.hyperparameters_.items()}
    up, down = (
        model.log_marginal_likelihood({key: model.hyperparameters_[key] + sign * moves[key] for key in moves})
        for sign in (1, -1)
    )
    assert (up - down) / 2 == pytest.approx(sum(np.sum(gradient[key] * moves[key]) for key in moves), rel=1e-4)


@pytest.fixture(scope="module")
def clouded():
    """Both models of a map with a hole, and points in and around the hole."""
    rng = np.random.default_rng(0)
    X = rng.random((1100, 2))
    X = X[np.linalg.norm(X - 0.5, axis=1) > 0.2]
    y = np.linalg.cholesky(TWO_SCALES(X) + 0.01 * np.eye(len(X))) @ rng.standard_normal(len(X))
    return *both(TWO_SCALES, X, y, normalize_y=False), rng.uniform(0.2, 0.8, (300, 2))


def test_the_default_is_close_to_cholesky_even_in_a_gap(clouded):
    ours, exact, new = clouded
    (mean, std), (true_mean, true_std) = (model.predict(new, return_std=True) for model in (ours, exact))
    assert np.sqrt(np.mean(((mean - true_mean) / true_std) ** 2)) < 0.05
    assert np.all((true_std - 1e-9 <= std) & (std < 1.02 * true_std))
    assert ours.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=2)
    assert not ours.report_.exact
    assert ours.report_.approximate == "all results"


def test_the_report_measures_the_errors(clouded):
    _, exact, new = clouded
    X, y = exact.X_train_, exact.observations_.y
    rough = both(TWO_SCALES, X, y, n_neighbours=4, normalize_y=False)[0]
    lost = exact.log_marginal_likelihood_ - rough.log_marginal_likelihood_
    assert lost > 20
    assert rough.report_.log_likelihood_error == pytest.approx(lost, rel=0.4)
    mean, std = rough.predict(new, return_std=True)
    assert rough.report_.mean_error == pytest.approx(
        np.sqrt(np.mean(((mean - exact.predict(new)) / std) ** 2)), rel=0.6
    )
    assert rough.report_.std_error > 5 * clouded[0].report_.std_error > 0


def test_a_gap_gets_more_neighbours(clouded, monkeypatch):
    model, exact, _ = clouded
    new = np.array([[0.5, 0.5], [0.45, 0.55], [0.1, 0.1]])
    true_std, std = (one.predict(new, return_std=True)[1] for one in (exact, model))
    monkeypatch.setattr("widekern.solvers.vecchia.kriging._IN_A_GAP", 1)
    usual_std = model.predict(new, return_std=True)[1]
    assert np.all((std - true_std)[:2] < 0.5 * (usual_std - true_std)[:2])
    assert std[2] == pytest.approx(usual_std[2], rel=1e-12)


def test_a_prediction_does_not_depend_on_the_other_points(clouded):
    model, _, new = clouded
    crowd = np.vstack([new, np.repeat(new[:1], 300, axis=0), [[1e6, -1e9]]])
    mean, std = model.predict(crowd, return_std=True)
    assert_same(model.predict(new[:3], return_std=True), (mean[:3], std[:3]), 1e-10)
    assert (mean[-1], std[-1]) == pytest.approx((0, 1))


def test_many_joint_draws_have_the_exact_spread(clouded):
    model, exact, _ = clouded
    grid = np.stack(np.meshgrid(*[np.linspace(0.25, 0.75, 33)] * 2), axis=-1).reshape(-1, 2)
    draws, (mean, covariance) = model.sample_y(grid, 600, random_state=0), exact.predict(grid, return_cov=True)
    errors, stds = draws - mean[:, None], np.sqrt(np.diagonal(covariance))
    assert np.median(errors.std(axis=1) / stds) == pytest.approx(1, abs=0.04)
    assert errors.mean(axis=0).std() == pytest.approx(np.sqrt(covariance.mean()), rel=0.12)
    steps = stds[1:] ** 2 + stds[:-1] ** 2 - 2 * np.diagonal(covariance, 1)
    assert np.mean(np.diff(errors, axis=0).var(axis=1) / steps) == pytest.approx(1, abs=0.04)


def test_a_covariance_over_too_many_neighbours_is_built_in_turn(clouded, monkeypatch):
    model, exact, new = clouded
    monkeypatch.setattr("widekern.models.gp.inference.vecchia._DENSE_ROWS", 0)
    covariance, truth = (one.predict(new[:120], return_cov=True)[1] for one in (model, exact))
    assert_same(np.sqrt(np.diagonal(covariance)), model.predict(new[:120], return_std=True)[1])
    assert np.linalg.norm(covariance - truth) < 0.05 * np.linalg.norm(truth)
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_dense_noisy_rows_are_pooled_so_that_a_prediction_uses_them_all(rng):
    X = rng.random((1500, 1))
    y, new = np.sin(3 * X[:, 0]) + rng.standard_normal(len(X)), np.linspace(0, 1, 20)[:, None]
    models = both(Matern(1.0), X, y, noise_variance=1.0, normalize_y=False)
    (mean, std), (true_mean, true_std) = (model.predict(new, return_std=True) for model in models)
    assert np.abs((mean - true_mean) / true_std).max() < 0.3
    assert std == pytest.approx(true_std, rel=0.05)  # 120 single rows would leave twice as much


def test_too_few_neighbours_warn(rng):
    with pytest.warns(RuntimeWarning, match="n_neighbours"):
        both(RBF(0.3), *field(rng, 300), n_neighbours=2, noise_variance=1e-6)


@pytest.mark.parametrize("n", [1, 2, 17])
def test_a_few_rows_are_exact(n, rng):
    X, y = field(rng, n)
    assert_same(*(model.predict(X + 0.1, return_std=True) for model in both(TWO_SCALES, X, y)))


@pytest.mark.filterwarnings("ignore:with 40 neighbours")
def test_smooth_data_without_noise_get_a_jitter(rng):
    X = np.tile(rng.random((200, 2)), (2, 1))
    model = wk.GPRegressor(RBF(0.5), 0.0, optimize=False, solver="vecchia").fit(X, np.sin(X.sum(axis=1)))
    assert 0 < model.report_.jitter < 1e-8
    assert model.predict([[0.4, 0.3]]) == pytest.approx(np.sin(0.7), abs=1e-4)


def test_it_saves_loads_and_updates(rng, tmp_path):
    (X, y), new = field(rng, 400), rng.random((9, 2))
    model = both(TWO_SCALES, X[:350], y[:350], n_neighbours=12, mean=means.Polynomial(1))[0].update(X[350:], y[350:])
    assert (len(model.X_train_), model.report_.n_neighbours) == (400, 12)
    wk.save(model, tmp_path / "map.wk")
    loaded = wk.load(tmp_path / "map.wk")
    assert_same(loaded.predict(new, return_std=True), model.predict(new, return_std=True), 1e-12)
    assert_same(loaded.leave_one_out(), model.leave_one_out(), 1e-12)


def test_what_it_cannot_do_is_refused(rng):
    X, y = field(rng, 100)
    for settings, rows, message in [
        ({"n_neighbours": 0}, X, "n_neighbours"),
        ({"kernel": "precomputed"}, RBF()(X), "precomputed"),
        ({}, rng.random((100, 3, 3)), "images"),
    ]:
        with pytest.raises(InputError, match=message):
            wk.GPRegressor(solver="vecchia", **settings).fit(rows, y)
    with pytest.raises(MemoryLimitError, match="Vecchia"):
        wk.GPRegressor(solver="vecchia", memory_limit="100kB").fit(X, y)


@pytest.mark.parametrize("points", ["scattered", "grid"])
def test_the_tree_finds_the_nearest_earlier_points(points, rng):
    X = rng.random((333, 3)) if points == "scattered" else np.indices((19, 17), float).reshape(2, -1).T
    tree, centres, limits = Tree(X), X[:40] + 0.01, rng.integers(len(X), size=40)
    limits[0] = 4
    found = tree.gather(centres[:, None], limits[:, None], [5, 4])
    distances = np.where(tree.ranks < limits[:, None], cdist(centres, X), np.inf)
    chosen = np.where(found == ABSENT, np.inf, np.take_along_axis(distances, found, axis=1))
    assert_same(chosen, np.sort(distances, axis=1)[:, :9], 1e-12)
    coarse = X[tree.ranks < len(X) / 8]
    assert cdist(X, coarse).min(axis=1).max() < 0.5 * np.ptp(X)


@pytest.mark.parametrize(
    "kernel",
    [
        1.0 * Matern([0.02, 1.0]),
        Warped(RBF([0.5, 0.1]), "log", 0),
        Columns(Periodic(0.1), 0) * RBF(3.0),
        Scaled(Polynomial(3), [0.1, 1.0]) + 0.01 * Matern(0.5),
    ],
)
def test_neighbours_are_the_rows_that_the_kernel_finds_most_alike(kernel, rng):
    X = rng.uniform(0.01, 1, (400, 2))
    gaps = np.add.outer(kernel.diag(X), kernel.diag(X)) - 2 * kernel(X)

    def mean_gap(points):
        return np.take_along_axis(gaps, np.argsort(cdist(points, points), axis=1)[:, :8], axis=1).mean()

    best = np.sort(gaps, axis=1)[:, :8].mean()
    assert mean_gap(Metric(kernel, X)(X)) - best < 0.5 * (mean_gap(X) - best)


def test_only_sums_of_radial_kernels_are_compiled():
    assert [RadialTerms.of(kernel, 2) is not None for kernel in KERNELS.values()] == [True, True, True, False]
    assert RadialTerms.of(Matern(nu=1.0), 2) is None
    assert RadialTerms.of(RBF() * Matern(), 2) is None


def test_the_oblique_kernel_is_a_matern_in_a_tilted_metric(rng):
    X, lengths, tilt = rng.random((9, 2)), np.array([0.3, 2.0]), -1.5
    cosine = tilt / np.hypot(1, tilt)
    metric = np.array([[1, -cosine], [-cosine, 1]]) / np.outer(lengths, lengths)
    assert_same(Oblique(lengths, tilt, 0.5)(X), np.exp(-cdist(X, X, "mahalanobis", VI=metric)))
    with pytest.raises(InputError, match="2 features make 1 pairs"):
        Oblique(tilt=[0.0, 1.0])(X)


@pytest.mark.slow
def test_a_fit_finds_the_tilts_of_three_inputs(rng):
    X, truth = rng.random((1500, 3)) * [1, 100, 1], Oblique([0.3, 40.0, 0.5], [1.0, 0.0, -0.6], 1.5)
    y = np.linalg.cholesky(truth(X) + 0.003 * np.eye(len(X))) @ rng.standard_normal(len(X))
    model = wk.GPRegressor(1.0 * Oblique(np.ones(3), np.zeros(3), 1.5), solver="vecchia").fit(X, y)
    assert model.kernel_.k2.tilt == pytest.approx(truth.tilt, abs=0.2)


@pytest.mark.slow
def test_a_fit_finds_choleskys_hyperparameters(rng):
    X, y = field(rng, 1200)
    X = X * [1, 1000]
    ours, exact = both(1.0 * Matern([1.0, 1.0]), X, y, optimize=True, noise_variance="auto")
    lost = exact.log_marginal_likelihood_ - exact.log_marginal_likelihood(ours.hyperparameters_)
    assert lost < ours.report_.log_likelihood_error / 2
    ours.set_params(n_neighbours=100).fit(X, y)  # so smooth a function needs more
    assert exact.log_marginal_likelihood(ours.hyperparameters_) > exact.log_marginal_likelihood_ - 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two scales", "not compiled"])
def test_threads_and_a_cluster_give_the_same_answers(name, rng):
    from distributed import Client, LocalCluster, get_task_stream

    (X, y), new = field(rng, 4000), rng.random((50, 2))

    def answers(client=None):
        model = wk.GPRegressor(KERNELS[name], 0.01, optimize=False, solver="vecchia", client=client).fit(X, y)
        value, gradient = model.log_marginal_likelihood(eval_gradient=True)
        return value, *gradient.values(), *model.predict(new, return_std=True)

    with threadpool_limits(1):
        alone = answers()
    with threadpool_limits(2):
        assert_same(answers(), alone)
    settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
        get_task_stream(client) as stream,
    ):
        assert_same(answers(client), alone)
    assert len({task["worker"] for task in stream.data}) == 2


@pytest.mark.slow
def test_the_reported_error_includes_what_pooling_costs():
    rng = np.random.default_rng(2)
    X, new, kernel = rng.random((3000, 2)), rng.random((300, 2)), 1.0 * Matern([0.5, 0.5])
    y = np.linalg.cholesky(kernel(X) + 0.3 * np.eye(len(X))) @ rng.normal(size=len(X))
    exact, model = (
        wk.GPRegressor(kernel, 0.3, optimize=False, normalize_y=False, solver=solver).fit(X, y)
        for solver in ("cholesky", "vecchia")
    )
    means, stds = model.predict(new, return_std=True)
    error = np.sqrt(np.mean(((means - exact.predict(new)) / stds) ** 2))
    assert error < 0.3
    assert model.report_.mean_error == pytest.approx(error, rel=0.5)
