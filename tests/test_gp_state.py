"""A fitted Gaussian process depends on its fit alone, and its default priors on what is observed."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import widekern as wk
from helpers import assert_near
from widekern import kernels

X = np.linspace(0, 6, 25)[:, None]
Y = np.sin(X[:, 0]) + 0.1 * np.cos(37 * X[:, 0])
OTHER_SETTINGS = {"kernel": "precomputed", "noise_variance": 9.0, "solver": "low-rank", "fixed": ["kernel"]}


@pytest.mark.parametrize("mean", [None, 2.0])
def test_later_settings_do_not_move_a_regression(mean, tmp_path):
    gp = wk.GPRegressor(mean=mean).fit(X, Y)

    def results(model):
        return [
            *model.predict(X + 0.1, return_std=True, include_noise=True),
            wk.evidence(model, n_samples=20).log_evidence,
        ]

    expected = results(gp)
    wk.save(gp.set_params(mean=100, normalize_y=False, **OTHER_SETTINGS), tmp_path / "gp.wk")
    for model in gp, wk.load(tmp_path / "gp.wk"):
        for actual, before in zip(results(model), expected, strict=True):
            assert_near(actual, before, 1e-9)


def test_later_settings_do_not_move_a_classification(tmp_path):
    gp = wk.GPClassifier().fit(X, Y > 0)
    probabilities, likelihood = gp.predict_proba(X + 0.1), gp.log_marginal_likelihood()
    wk.save(gp.set_params(pseudocount=1, **OTHER_SETTINGS), tmp_path / "gp.wk")
    for model in gp, wk.load(tmp_path / "gp.wk"):
        assert_near(model.predict_proba(X + 0.1), probabilities, 1e-9)
        assert model.log_marginal_likelihood() == pytest.approx(likelihood)


@pytest.mark.parametrize("noise", [np.full(25, 0.1), [0.1] * 25])
def test_a_noise_for_each_row_is_sent_to_y_std(noise):
    with pytest.raises(wk.InputError, match="pass y_std"):
        wk.GPRegressor(noise_variance=noise).fit(X, Y)


def test_default_priors_ignore_a_part_of_the_grid_that_nothing_observes(rng):
    seen = np.linspace(0.1, 0.9, 12)
    operator = rng.uniform(size=(20, 12)) ** 4
    y = operator @ (seen**0.3 * (1 - seen) ** 3)

    def amplitude_prior(grid, matrix):
        kernel = kernels.Envelope(1.0 * kernels.RBF(), a=-0.5, b=3.0)
        gp = wk.GPRegressor(kernel, optimize=False).fit_linear(grid, y, matrix, y_std=0.01)
        return gp.priors_["kernel__kernel__k1__value"]

    assert amplitude_prior(np.r_[1e-7, seen], np.pad(operator, [(0, 0), (1, 0)])) == amplitude_prior(seen, operator)


def test_a_contributed_solver_serves_a_gaussian_process(tmp_path, monkeypatch):
    monkeypatch.setattr("widekern.solvers.registry._SOLVERS", dict(wk.solvers.registry._SOLVERS))
    runpy.run_path(str(Path(__file__).parent.parent / "docs" / "contributing" / "solver.py"))
    exact, gp = (wk.GPRegressor(solver=name).fit(X, Y) for name in ("cholesky", wk.solvers.solver_names()[-1]))
    assert gp.report_.solver not in ("cholesky", "iterative", "low-rank")
    assert gp.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_)
    wk.save(gp, tmp_path / "gp.wk")
    loaded = wk.load(tmp_path / "gp.wk")
    for actual, expected in zip(*(m.predict(X + 0.1, return_std=True) for m in (loaded, exact)), strict=True):
        assert_near(actual, expected, 1e-4)
