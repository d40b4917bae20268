"""The summary of a Gaussian process: names, physical units and errors."""

import warnings

import numpy as np
import pandas as pd
import pytest

import widekern as wk
from widekern.kernels import RBF, Columns, Constant, Coregional, Linear, Periodic, SpectralMixture
from widekern.models.gp.summary import Estimate

RANDOM = np.random.default_rng(0)
X = np.sort(RANDOM.uniform(0, 30, 70))[:, None]
Y = 40 * np.sin(X[:, 0]) + RANDOM.normal(0, 4, 70)


def test_values_and_errors_are_those_of_the_likelihood_in_physical_units():
    gp = wk.GPRegressor(1.0 * RBF()).fit(X, Y)
    found = gp.summary().parameters
    assert [(name, own.unit) for name, own in found.items()] == [
        ("amplitude", "y"),
        ("length_scale", "x0"),
        ("noise_std", "y"),
    ]

    def log_likelihood(point):
        amplitude, length, noise = point
        matrix = amplitude**2 * np.exp(-(((X - X.T) / length) ** 2) / 2) + noise**2 * np.eye(len(X))
        centred = Y - Y.mean()
        return -(centred @ np.linalg.solve(matrix, centred) + np.linalg.slogdet(2 * np.pi * matrix)[1]) / 2

    best = np.array([own.value for own in found.values()])
    assert log_likelihood(best) == pytest.approx(gp.summary().log_marginal_likelihood)
    steps = np.diag(1e-3 * best)
    corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    changes = [[sum(i * j * log_likelihood(best + i * a + j * b) for i, j in corners) for a in steps] for b in steps]
    errors = np.sqrt(np.diag(np.linalg.inv(-np.array(changes) / np.outer(2e-3 * best, 2e-3 * best))))
    assert [own.error for own in found.values()] == pytest.approx(errors, rel=0.03)


def test_a_product_has_one_amplitude_whatever_the_normalisation():
    plain = wk.GPRegressor(1.0 * RBF()).fit(X, Y).summary().parameters
    twice = wk.GPRegressor(Constant() * RBF() * Constant(), normalize_y=False, mean=Y.mean()).fit(X, Y).summary()
    assert twice.parameters.keys() == plain.keys()
    assert twice.parameters["amplitude"][:2] == pytest.approx(plain["amplitude"][:2], rel=0.05)


def test_names_notes_and_the_mean():
    frame = pd.DataFrame({"time": X[:, 0], "depth": np.cos(7 * np.arange(70.0))})
    cycle = (1.0 * Columns(Periodic(2 * np.pi), 0)).named("cycle")
    gp = wk.GPRegressor(
        cycle + 1.0 * Columns(RBF(), 1),
        mean=wk.means.Polynomial(1),
        fixed=["cycle.period"],
        priors={"noise_variance": (1.0, 4.0)},
    )
    with warnings.catch_warnings(action="ignore"):  # of the noise, which is held too low on purpose
        summary = gp.fit(frame, Y + 3 * X[:, 0]).summary()
    found = summary.parameters
    assert found["cycle.period"] == (2 * np.pi, None, "time", "fixed")
    assert found["cycle.length_scale"].unit == ""
    assert found["term2.length_scale"].unit == "depth"
    assert found["noise_std"] == (pytest.approx(2.0), None, "y", "at a bound")
    assert found["mean.time"] == (pytest.approx(3, abs=0.2), gp.mean_parameters_std_["x0"], "y / time", "")
    assert "6.283 [time] (fixed)" in str(summary)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(4.63, 0.04, "4.630 +- 0.040"), (-51234.0, 1260.0, "-51200 +- 1300"), (1.36e-4, 7.3e-5, "(1.36 +- 0.73)e-4")],
)
def test_a_value_is_printed_to_the_precision_of_its_error(value, error, text):
    assert str(Estimate(value, error)) == text


def test_kernels_with_variances_of_their_own():
    kernel = SpectralMixture(weight=[4.0, 9.0], period=[2.0, 5.0]).named("waves") + Linear(0.25).named("drift")
    with warnings.catch_warnings(action="ignore"):  # of a fit that was not optimised
        gp = wk.GPRegressor(kernel, 16.0, optimize=False).fit(X, Y)
    found = gp.summary().parameters
    assert found["waves.amplitude[1]"] == (pytest.approx(3 * Y.std()), None, "y", "fixed")
    assert found["waves.period[1]"] == (5.0, None, "x0", "fixed")
    assert found["drift.slope"] == (pytest.approx(Y.std() / 2), None, "y / input", "fixed")


def test_a_scale_that_the_data_leave_free_has_no_error():
    rows = np.column_stack([X, np.ones(70)])
    found = wk.GPRegressor(1.0 * RBF([1.0, 1.0])).fit(rows, Y).summary().parameters
    assert found["length_scale[x1]"][1:] == (None, "x1", "not determined by the data")
    alone = wk.GPRegressor(1.0 * RBF()).fit(X, Y).summary().parameters
    assert found["length_scale[x0]"].error == pytest.approx(alone["length_scale"].error, rel=0.03)


def test_each_output_has_its_own_units():
    both = np.column_stack([Y, 100 * Y[::-1]])
    found = wk.GPRegressor(1.0 * RBF()).fit(X, both).summary().parameters
    assert found["amplitude[1]"].value == pytest.approx(100 * found["amplitude[0]"].value)
    assert found["noise_std[1]"].error == pytest.approx(100 * found["noise_std[0]"].error)
    both[:, 1] = 100 * (40 * np.sin(X[:, 0]) + np.random.default_rng(1).normal(0, 4, 70))
    found = wk.GPRegressor(Coregional(RBF())).fit(X, both).summary(errors=False).parameters
    assert found["mixing[1, 0]"].value == pytest.approx(100 * found["mixing[0, 0]"].value, rel=0.1)
    assert found["noise_std[1]"].value == pytest.approx(400, rel=0.25)


@pytest.mark.parametrize(
    ("model", "targets", "names"),
    [
        (wk.GPRegressor(likelihood="student-t"), Y, {"noise_scale", "degrees_of_freedom"}),
        (wk.GPRegressor(likelihood="poisson"), np.round(np.exp(1 + Y / 40)), set()),
        (wk.GPRegressor(search_rows=50), Y, {"noise_std"}),
        (wk.GPClassifier(), Y > 0, {"noise_std"}),
    ],
)
def test_every_kind_of_process_has_a_summary_that_survives_saving(model, targets, names, tmp_path):
    summary = model.fit(X, targets).summary()
    assert summary.parameters.keys() == {"amplitude", "length_scale"} | names
    assert 0 < summary.parameters["length_scale"].error < summary.parameters["length_scale"].value
    wk.save(model, tmp_path / "model.wk")
    assert str(wk.load(tmp_path / "model.wk").summary()) == str(summary)


def test_an_amplitude_is_fixed_by_the_name_that_the_summary_prints():
    kernel = (30.0**2 * RBF()).named("wave")
    found = wk.GPRegressor(kernel, fixed=["wave.amplitude"], normalize_y=False).fit(X, Y).summary().parameters
    assert found["wave.amplitude"] == Estimate(30.0, None, "y", "fixed")
    assert found["wave.length_scale"].error > 0
    with pytest.raises(wk.InputError, match=r"wave\.variance"):  # a prior on the square would be another prior
        wk.GPRegressor(kernel, priors={"wave.amplitude": (1, 100)}).fit(X, Y)
