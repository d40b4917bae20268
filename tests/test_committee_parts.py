"""The committee's mathematics, each piece against a plain computation in double precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from helpers import assert_near
from widekern import kernels
from widekern.models.committee import EFFORTS, additive, learning
from widekern.models.committee.cells import Cells
from widekern.models.committee.encoding import Encoding, Features
from widekern.models.committee.feature_map import FeatureMap
from widekern.models.committee.levels import find_effects
from widekern.models.committee.repeats import Repeats
from widekern.models.committee.scales import LARGEST_SCORE, NumberScale
from widekern.models.committee.solution import Problem, Solution
from widekern.models.committee.stacking import Link, regression_weights
from widekern.models.committee.systems import OFFSET, factor_of, gram


def coded_rows(rng, n):
    X = np.column_stack([rng.normal(size=n), rng.exponential(size=n), rng.integers(4, size=n)])
    return X, Encoding.of(X, {2}).apply(X)


@given(arrays(float, 12, elements=st.floats(-1e300, 1e300)).filter(lambda values: values.min() < values.max()))
def test_both_scales_keep_the_order_of_any_numbers_and_are_bounded(values):
    probes = np.sort(np.r_[values, -1e308, 1e308])
    ranks, scores = NumberScale.of(values).apply(probes)
    assert np.all(np.diff(ranks) >= -1e-12)
    assert np.all(np.diff(scores) >= -1e-12)
    assert -0.25 <= ranks[0] <= ranks[-1] <= 1.25
    assert np.abs(scores).max() <= LARGEST_SCORE


@pytest.mark.parametrize("recipe", EFFORTS["default"].recipes, ids=lambda recipe: recipe.name)
def test_the_gradient_of_a_batch_is_that_of_the_public_kernel(recipe, rng):
    X, coded = coded_rows(rng, 40)
    features, targets = Features.of(coded, recipe.smoothness is None), np.sin(X[:, :2]).astype(np.float32)
    own = FeatureMap(recipe, features)
    start = 0.2 * rng.normal(size=len(own.vector))

    def measures(vector):
        own.vector[:] = vector
        own.refresh()
        matrix = own.kernel()(features.values.astype(float)) + OFFSET + own.noise * np.eye(40)
        if recipe.by_evidence:
            return np.vdot(targets, np.linalg.solve(matrix, targets)), np.linalg.slogdet(matrix)[1]
        others = [np.arange(40) != row for row in range(40)]
        predicted = [matrix[~rest][0, rest] @ np.linalg.solve(matrix[rest][:, rest], targets[rest]) for rest in others]
        return np.sum((targets - predicted) ** 2), 0.0

    def loss(vector):
        squares, log_determinant = measures(vector)
        return (40 * np.log(squares) + log_determinant) / 2

    objective = learning.Objective(recipe.by_evidence, 2)
    directions = rng.normal(size=(3, len(start)))
    expected = [objective.weight * (loss(start + 3e-3 * way) - loss(start - 3e-3 * way)) / 6e-3 for way in directions]
    measures(start)
    gradient = learning.batch_gradient(own, objective, features.values, own.places(features.values), targets)
    assert_near(directions @ gradient, expected, 0.01)


def solved(rng, n, cell_rows):
    X = rng.uniform(size=(n, 2)).astype(np.float32)
    y = (np.sin(6 * X[:, :1]) + 0.1 * rng.normal(size=(n, 1))).astype(np.float32)
    problem = Problem(kernels.Matern(0.3, 1.5), 0.02, X, y)
    return X, y, Solution.all_of([problem], cell_rows, lambda fraction: None)[0]


@pytest.mark.parametrize(("cell_rows", "tolerance"), [(600, 2e-3), (250, 0.03)])
def test_cells_give_the_exact_posterior_or_nearly(cell_rows, tolerance, rng):
    X, y, (solution, left_out, variances) = solved(rng, 600, cell_rows)
    new = rng.uniform(size=(60, 2)).astype(np.float32)
    joint = solution.kernel(np.vstack([X, new]).astype(float)) + OFFSET
    inverse, cross = np.linalg.inv(joint[:600, :600] + 0.02 * np.eye(600)), joint[600:, :600]
    covariance = joint[600:, 600:] - cross @ inverse @ cross.T
    assert (len(solution.duals) > 1) == (cell_rows == 250)
    assert_near(left_out, y - inverse @ y / inverse.diagonal()[:, None], tolerance)
    assert_near(variances, 1 / inverse.diagonal(), tolerance)
    assert_near(solution.mean(X, new), cross @ inverse @ y, tolerance)
    assert_near(solution.variance(X, new), covariance.diagonal() + 0.02, tolerance)
    averages = [covariance[:30, :30].mean(), covariance[30:, 30:].mean()]
    assert_near(solution.variance_of_averages(X, new.reshape(2, 30, 2)), averages, 10 * tolerance)


@given(st.integers(1, 400), st.integers(1, 4), st.sampled_from([1, 3, 10**6]))
def test_every_row_is_in_one_core_however_many_are_alike(n, d, distinct):
    rows = np.random.default_rng(n).integers(distinct, size=(n, d)).astype(np.float32)
    cells = Cells.of(rows, 40)
    cores = [own[-size:] for own, size in zip(cells.rows, cells.core_sizes, strict=True)]
    assert sorted(np.concatenate(cores)) == list(range(n))
    if distinct > 3:
        assert all((cells.homes(rows[core]) == cell).all() for cell, core in enumerate(cores))


def test_a_matrix_that_single_precision_cannot_factorise_gets_jitter():
    rows = np.zeros((300, 1), np.float32)
    lower = factor_of(gram(kernels.Laplacian(), rows, rows), 1e-9)
    assert_near(lower @ lower.T, np.full((300, 300), 1 + OFFSET), 1e-3)


def test_the_additive_model_is_a_ridge_regression_with_exact_leave_one_out(rng, monkeypatch):
    X, coded = coded_rows(rng, 80)
    y = np.abs(X[:, :1]) + (X[:, 2:] == 1) + 0.1 * rng.normal(size=(80, 1))
    ridges, solve = [], additive._Sums.solved
    monkeypatch.setattr(additive._Sums, "solved", lambda sums, own: ridges.append(own) or solve(sums, own))
    model, left_out = additive.fit_additive(coded, (y := (y - y.mean()) / y.std()), [])
    design = next(model.basis.bands(coded))[1].astype(float)
    for row in range(0, 80, 16):
        rest = np.delete(design, row, axis=0)
        fitted = np.linalg.solve(rest.T @ rest + np.diag(np.r_[0, ridges[-1]]), rest.T @ np.delete(y, row))
        assert design[row] @ fitted == pytest.approx(left_out[row, 0], abs=0.01)
    assert np.std(left_out - y) < 0.25


def test_many_idle_columns_do_not_flatter_the_additive_model(rng):
    X, y = rng.normal(size=(150, 100)), rng.normal(size=(150, 1))
    coded = Encoding.of(X, ()).apply(X)
    flattered, checked = (additive.fit_additive(coded, y, folds)[1] for folds in ([], np.split(np.arange(150), 3)))
    assert np.std(flattered - y) < np.std(y) < np.std(checked - y)


def test_a_rare_category_does_not_betray_its_own_rows(rng):
    X, noise = rng.integers(500, size=(2000, 1)).astype(float), rng.normal(size=(2000, 1))
    coded, truth = Encoding.of(X, {0}).apply(X), rng.normal(size=500)[X.astype(int)]
    (found,) = find_effects(coded, 0, truth + noise, rng)
    assert abs(np.corrcoef(found.of_training_rows, noise[:, 0])[0, 1]) < 0.08
    assert abs(np.corrcoef(found.of_training_rows, truth[:, 0])[0, 1]) > 0.5


def test_weights_go_as_the_inverse_variances_of_independent_errors(rng):
    targets = rng.normal(size=20_000)
    outputs = targets + np.array([[1.0], [2.0], [50.0]]) * rng.normal(size=(3, 20_000))
    assert regression_weights(outputs, targets) == pytest.approx([0.8, 0.2, 0], abs=0.02)


def test_the_link_repairs_an_overconfident_member_and_ignores_a_useless_one(rng):
    logits = rng.normal(size=4000)
    labels = (rng.uniform(size=4000) < special.expit(logits)).astype(int)
    outputs = np.array([special.expit(3 * logits), rng.uniform(size=4000)])[:, :, None]
    link = Link.of(outputs, labels, logistic=True)
    assert np.abs(link.probabilities(outputs)[:, 1] - special.expit(logits)).mean() < 0.02


def test_equal_rows_that_agree_as_the_model_expects_earn_no_trust(rng):
    X = rng.integers(300, size=(3000, 1)).astype(float)
    chances = np.where(X % 2 == [0, 1], 0.995, 0.005)
    labels = (rng.uniform(size=3000) < chances[:, 1]).astype(int)
    sure, ignorant = Repeats.of(X, labels), Repeats.of(X, labels)
    sure.temper(X, labels, chances)
    ignorant.temper(X, labels, np.full((3000, 2), 0.5))
    assert sure.trust < 0.4 < 0.8 < ignorant.trust
