"""What a long series gets with no settings, from the library and from the command line."""

import numpy as np
import pytest

import widekern as wk
from widekern.kernels import RBF, SHO, Matern
from widekern.kernels.named import walk


def long_series(n, kernel, noise=0.1):
    """Irregular times with a noisy draw of a process."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, n / 10, (n, 1))
    prior = wk.GPRegressor(kernel, 1.0, optimize=False, normalize_y=False, solver="state-space").fit([[0.0]], [0.0])
    return t, prior.sample_prior(t)[:, 0] + rng.normal(0, noise, n)


def smoothnesses(model):
    return [part.nu for _, part in walk(model.kernel_) if isinstance(part, Matern)]


@pytest.mark.parametrize(
    ("kernel", "slope", "expected"),
    [
        (Matern(3.0, nu=0.5), 0.5, [0.5]),
        pytest.param(Matern(1.0, nu=2.5), 0.0, [2.5], marks=pytest.mark.slow),
        pytest.param(Matern(10.0, nu=2.5) + 0.3 * Matern(0.4, nu=2.5), 0.0, [2.5, 2.5], marks=pytest.mark.slow),
    ],
)
def test_the_default_finds_the_smoothness_the_scales_and_the_trend(kernel, slope, expected):
    t, y = long_series(2500, kernel)
    gp = wk.GPRegressor().fit(t, y + slope * t[:, 0])
    assert gp.report_.solver == "state-space"
    assert "search_rows" not in gp.report_
    assert smoothnesses(gp) == expected
    assert gp.mean_parameters_.get("x0", 0.0) == pytest.approx(slope, abs=0.01)
    assert gp.noise_variance_ == pytest.approx(0.01, rel=0.25)


@pytest.mark.parametrize(
    ("n", "settings", "solver"),
    [
        (1000, {}, "cholesky"),
        (1001, {"kernel": 1.0 * SHO() + 1.0}, "state-space"),
        (1001, {"kernel": RBF()}, "cholesky"),
        (1001, {"n_landmarks": 20}, "low-rank"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_auto_takes_the_filter_for_a_long_series_of_a_kernel_that_has_one(n, settings, solver):
    t = np.arange(n)[:, None] / 10
    assert wk.GPRegressor(optimize=False, **settings).fit(t, np.sin(t[:, 0])).report_.solver == solver
