"""The interface that every solver has, and the registry that models find them in."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from widekern.gram.resources import Resources
from widekern.solvers import Problem, Settings, register, registry, solver_names

KERNEL = wk.kernels.Matern(1.5)


@pytest.fixture
def guide(monkeypatch):
    """The names that the contributors' example defines. Its solver is registered for one test only."""
    monkeypatch.setattr(registry, "_SOLVERS", dict(registry._SOLVERS))
    return runpy.run_path(Path(__file__).parents[1] / "docs" / "contributing" / "solver.py")


@pytest.mark.parametrize("name", ["cholesky", "iterative", "low-rank", "eigen"])
def test_every_solver_solves_and_gives_the_log_determinant(name, guide, rng):
    X, targets = rng.normal(size=(90, 3)), rng.normal(size=(90, 2))
    gram, system = KERNEL(X), None
    for shift in 0.3, rng.uniform(0.1, 2, 90):
        if system is None:
            system = registry.get_solver(name).prepare(Problem.of(KERNEL, X, Resources()), shift, Settings(2))
        else:
            system = system.with_shift(shift)
        matrix = gram + np.eye(90) * shift
        value, error = system.logdet()
        assert value == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6 + 4 * error)
        assert (error > 0) == (name == "iterative")
        coefficients, report = system.solve(targets, 1e-9, 200)
        columns = gram if system.support is None else gram[:, system.support]
        assert_allclose(columns @ coefficients, gram @ np.linalg.solve(matrix, targets), atol=1e-6)
        assert (report.solver, report.converged, report.exact) == (name, True, name != "low-rank")


@pytest.mark.parametrize("kind", [wk.KernelRidgeRegressor, wk.KernelRidgeClassifier])
def test_a_contributed_solver_works_by_name(kind, guide, rng):
    X = rng.normal(size=(60, 3))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    ours, theirs = kind(KERNEL, solver="cholesky").fit(X, y), kind(KERNEL, solver="eigen").fit(X, y)
    assert_allclose(theirs.dual_coef_, ours.dual_coef_, atol=1e-6)
    assert theirs.report_.solver == "eigen" in solver_names()


def test_a_contributed_solver_has_its_true_residual_reported(guide, rng):
    @register
    class Careless(guide["EigenSolver"]):
        name = "careless"

        def prepare(self, problem, shift, settings):
            system = super().prepare(problem, shift, settings)
            system.values = system.values * 1.25
            return system

    with pytest.warns(ConvergenceWarning, match="careless solver stopped at a relative residual of 0.2"):
        model = wk.KernelRidgeRegressor(KERNEL, 0.1, "careless").fit(rng.normal(size=(30, 2)), rng.normal(size=30))
    assert model.report_.residual == pytest.approx(0.2)


def test_built_in_names_are_kept(guide):
    for name in "cholesky", "auto":
        with pytest.raises(wk.InputError, match="name of its own"):
            register(type("Impostor", (guide["EigenSolver"],), {"name": name}))
    with pytest.raises(wk.InputError, match="subclass of Solver"):
        register(guide["EigenSystem"])
    with pytest.raises(wk.InputError, match="'auto', 'cholesky', 'iterative', 'low-rank', 'eigen'"):
        registry.choose_solver("lu", "auto", 10, True)


@pytest.mark.parametrize(
    ("n_landmarks", "fits", "expected"),
    [("auto", True, "cholesky"), ("auto", False, "iterative"), (5, True, "low-rank")],
)
def test_the_automatic_choice(n_landmarks, fits, expected):
    assert registry.choose_solver("auto", n_landmarks, 1000, fits).name == expected
