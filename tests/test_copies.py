"""Copies of rows: finding them, and keeping them from fooling the choice of the ridge."""

import numpy as np
import pytest

import widekern as wk
from widekern.models.copies import find_copies
from widekern.models.ridge_choice import Examples


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64, np.uint8])
def test_copies_are_grouped_as_a_dictionary_groups_them(kind, rng):
    X, y = rng.integers(2, size=(300, 2, 3)).astype(kind), rng.integers(3, size=300)
    seen = {}
    expected = [seen.setdefault((row.tobytes(), label), len(seen)) for row, label in zip(X, y, strict=True)]
    copies = find_copies(np.asfortranarray(X), y)
    assert copies.group.tolist() == expected
    assert copies.first.tolist() == [expected.index(group) for group in range(len(seen))]
    assert copies.count == 300 - len(seen)
    assert copies.totals().tolist() == [expected.count(group) for group in range(len(seen))]


def test_equal_values_are_copies_however_they_are_spelt():
    X = np.array([[0.0, np.nan], [-0.0, -np.nan], [1.0, -1.0], [-1.0, 1.0], [1.0, np.nextafter(-1, 0)]])
    assert find_copies(X).group.tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("solver", ["cholesky", "low-rank"])
@pytest.mark.parametrize("kernel", [None, "precomputed"])
def test_copies_do_not_fool_the_choice_of_the_ridge(kernel, solver, rng):
    X, new = rng.uniform(0, 10, (2, 60, 1))
    y = np.sin(X[:, 0]) + 0.3 * rng.standard_normal(60)

    def fitted(rows):
        model = wk.KernelRidgeRegressor(kernel, solver=solver, tol=1e-7)
        if kernel is None:
            return model.fit(X[rows], y[rows]).predict(new), model.report_
        gram, cross = wk.kernels.Matern()(X)[np.ix_(rows, rows)], wk.kernels.Matern()(new, X[rows])
        return model.fit(gram, y[rows]).predict(cross), model.report_

    (once, plain), (thrice, all_copied), (partly, some_copied) = (fitted(np.arange(n) % 60) for n in (60, 180, 75))
    np.testing.assert_allclose(thrice, once, atol=1e-5)
    assert np.std(partly - np.sin(new[:, 0])) < 1.25 * np.std(once - np.sin(new[:, 0]))
    assert (plain.get("n_copies"), all_copied.n_copies, some_copied.n_copies) == (None, 120, 15)


@pytest.mark.parametrize("flipped", [0.0, 0.1])
def test_rows_that_are_equal_by_chance_count_as_observations(flipped, rng):
    X = rng.integers(2, size=(400, 3))
    parity = X.sum(axis=1) % 2
    model = wk.KernelRidgeRegressor().fit(X, parity ^ (rng.uniform(size=400) < flipped))
    np.testing.assert_allclose(model.predict(X), np.where(parity, 1 - flipped, flipped), atol=flipped + 1e-3)
    assert "n_copies" not in model.report_


def test_held_out_rows_keep_copies_together(rng):
    X, weights = np.tile(rng.normal(size=(80, 2)), (2, 1)), np.ones(160)
    held_out = Examples.of(X, X[:, :1], weights, weights, precomputed=False).held_out_rows()
    assert held_out[:80].tolist() == held_out[80:].tolist()
    assert held_out.sum() == 20
