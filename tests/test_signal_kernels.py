"""The rational quadratic, Gibbs, oscillator, spectral mixture and linear kernels."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.gaussian_process import kernels as scikit

import widekern as wk
from widekern import kernels
from widekern.kernels.derivatives import Along, directional
from widekern.testing import check_kernel

X = np.random.default_rng(0).uniform(0.05, 0.95, (14, 2))
SAVEABLE = [
    kernels.RationalQuadratic([0.3, 0.8], 0.7),
    kernels.Gibbs(),
    kernels.Gibbs([0.5, 2.0], offset=0.1),
    *(kernels.SHO([0.7, 2.0], quality) for quality in (0.05, 0.3, 0.5, 0.5 + 1e-9, 0.501, 20.0)),
    kernels.SpectralMixture(),
    kernels.SpectralMixture(weight=[1.0, 0.3], period=[[0.4, 1.0], [2.0, 0.7]], length_scale=[0.5, 2.0]),
    kernels.Linear(),
    kernels.Linear([2.0, 0.5], [0.3, -1.0]),
]
ALL = [*SAVEABLE, kernels.Gibbs(0.7, function=lambda rows: 0.2 + rows[:, 0] * rows[:, 1])]


@pytest.mark.parametrize("kernel", ALL, ids=lambda kernel: type(kernel).__name__)
def test_conformance(kernel):
    check_kernel(kernel, X)


@pytest.mark.parametrize("kernel", ALL, ids=lambda kernel: type(kernel).__name__)
def test_directional_derivatives_match_differences(kernel):
    rows, columns, step = X[:6], X[6:], 1e-5
    ways, other_ways = np.split(np.random.default_rng(1).standard_normal(X.shape), [6])
    moved = {
        (i, j): kernel(rows + i * step * ways, columns + j * step * other_ways) for i in (-1, 0, 1) for j in (-1, 0, 1)
    }
    expected = (
        moved[0, 0],
        (moved[1, 0] - moved[-1, 0]) / (2 * step),
        (moved[0, 1] - moved[0, -1]) / (2 * step),
        (moved[1, 1] - moved[1, -1] - moved[-1, 1] + moved[-1, -1]) / (4 * step**2),
    )
    for actual, wanted in zip(
        directional(kernel, Along(rows, ways), Along(columns, other_ways)), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("kernel", SAVEABLE[:4] + SAVEABLE[-4:], ids=lambda kernel: type(kernel).__name__)
def test_saving_and_loading(kernel, tmp_path):
    model = wk.GPRegressor(kernel, optimize=False).fit(X, X[:, 0])
    wk.save(model, tmp_path / "model.wk")
    np.testing.assert_allclose(wk.load(tmp_path / "model.wk").predict(X + 0.01), model.predict(X + 0.01))


def test_values_match_scikit_learn():
    np.testing.assert_allclose(kernels.RationalQuadratic(0.4, 0.7)(X), scikit.RationalQuadratic(0.4, 0.7)(X))
    np.testing.assert_allclose(kernels.Linear(2.0, 0.5)(X), 2 * scikit.DotProduct(0)(X - 0.5))
    np.testing.assert_allclose(kernels.Gibbs(0.2, function=lambda rows: np.full(len(rows), 2))(X), scikit.RBF(0.4)(X))
    critical = kernels.SHO(2 * np.pi / 3**0.5, 0.5)
    np.testing.assert_allclose(critical(X[:, :1]), scikit.Matern(1.0, nu=1.5)(X[:, :1]))


def test_gibbs_is_the_overlap_of_bumps_of_varying_width():
    x, grid = X[:, :1], np.linspace(-5, 6, 20_001)
    bumps = np.exp(-(((grid - x) / (0.6 * (x + 1e-6))) ** 2))
    bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
    np.testing.assert_allclose(kernels.Gibbs(0.6)(x), bumps @ bumps.T, atol=1e-10)


def fourier_transform(spectrum, gaps):
    frequencies = np.linspace(0, 1000, 200_001)
    power = spectrum(frequencies)
    return np.array([integrate.simpson(power * np.cos(frequencies * gap), x=frequencies) for gap in gaps])


@pytest.mark.parametrize("quality", [0.1, 0.5 - 1e-12, 0.5, 0.5 + 1e-12, 4.0])
def test_oscillator_has_its_power_spectrum(quality):
    gaps, natural = np.array([0, 0.2, 1.1, 4.0]), 2 * np.pi / 1.7
    expected = fourier_transform(lambda w: 1 / ((w**2 - natural**2) ** 2 + (w * natural / quality) ** 2), gaps)
    np.testing.assert_allclose(kernels.SHO(1.7, quality)([[0.0]], gaps[:, None])[0], expected / expected[0], atol=1e-5)


def test_spectral_mixture_has_gaussian_peaks():
    weight, period, length = np.array([[2.0, 0.5], [3.0, 0.4], [1.0, 4.0]])
    gaps, peaks = np.array([0, 0.2, 1.1, 4.0]), stats.norm(2 * np.pi / period, 1 / length)
    expected = fourier_transform(lambda w: (peaks.pdf(w[:, None]) + peaks.pdf(-w[:, None])) @ weight, gaps)
    kernel = kernels.SpectralMixture(2, weight, period, length)
    np.testing.assert_allclose(kernel([[0.0]], gaps[:, None])[0], expected, atol=1e-8)


def test_an_overdamped_oscillator_stays_finite_at_long_gaps():
    kernel = kernels.SHO(2 * np.pi, 1e-4)
    assert kernel([[0.0]], [[1e4]]).item() == pytest.approx(np.exp(-1), rel=1e-6)
    assert kernel.gradient([[0.0]], [[1e4]])["quality"] == pytest.approx(-1e4 * np.exp(-1), rel=1e-6)


def test_the_number_of_components_can_be_changed():
    kernel = clone(1.0 * kernels.SpectralMixture(2)).set_params(k2__n_components=4, k2__length_scale=3.0)
    np.testing.assert_allclose(kernel(X), kernels.SpectralMixture(4, length_scale=3.0)(X))


def test_fits_find_periods_in_the_inputs_units():
    rng = np.random.default_rng(2)
    t = rng.uniform(0, 3000, (130, 1))
    slow, fast, noise = np.sin(2 * np.pi * t[:, 0] / 410), np.sin(2 * np.pi * t[:, 0] / 97), rng.normal(0, 0.1, len(t))
    mixture = wk.GPRegressor(kernels.SpectralMixture(2)).fit(t, slow + 0.5 * fast + noise)
    np.testing.assert_allclose(np.sort(mixture.kernel_.period), [97, 410], rtol=0.02)
    oscillator = wk.GPRegressor(1.0 * kernels.SHO()).fit(t, fast + noise)
    assert oscillator.kernel_.k2.period == pytest.approx(97, rel=0.02)


def test_a_line_is_fitted_to_calendar_years():
    years = np.arange(1990.0, 2020)[:, None]
    y = 0.5 * (years[:, 0] - 2000) + np.random.default_rng(3).normal(0, 0.1, len(years))
    assert wk.GPRegressor(kernels.Linear()).fit(years, y).predict([[2100.0]]) == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: kernels.Gibbs()([[-1.0]]), "not positive at x = -1"),
        (lambda: kernels.Gibbs(function=lambda rows: rows[:, 0] - 0.5)(X), "positive number for each row"),
        (lambda: kernels.SHO(quality=0), "quality"),
        (lambda: kernels.SHO([1, 2, 3])(X), "period has 3 entries"),
        (lambda: kernels.RationalQuadratic(alpha=-1), "alpha"),
        (lambda: kernels.SpectralMixture(3, period=[1, 2]), "each of the 3 components"),
        (lambda: kernels.SpectralMixture(period=[[1, 2, 3]])(X), "3 columns"),
        (lambda: kernels.Linear(origin=[1, 2, 3])(X), "origin has 3 entries"),
    ],
)
def test_bad_arguments_are_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use()
