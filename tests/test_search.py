"""The search for hyperparameters: short scales, periods, many inputs, samples of rows, and bounds."""

import warnings

import numpy as np
import pytest
from scipy import optimize, signal, special, stats
from sklearn.exceptions import ConvergenceWarning

import widekern as wk
from helpers import assert_near
from widekern import InputError, kernels
from widekern.models.gp.integration.importance import adaptive_draws, effective_sample_size
from widekern.models.gp.search import climbing, patterns
from widekern.models.gp.search.pooling import pooling_penalty
from widekern.models.gp.search.sampling import sample_rows

SCALES = "kernel__k2__length_scale"


def cycle(x, period):
    return np.sin(2 * np.pi * x / period)


def fitted(X, function, noise, rng, kernel=None, **settings):
    X = np.reshape(X, (len(X), -1))
    return wk.GPRegressor(kernel, **settings).fit(X, function + noise * rng.standard_normal(len(X)))


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


@pytest.mark.parametrize(
    ("unit", "origin", "slope", "kernel"),
    [(1, 0, 0, None), (86_400, 1.7e9, 0, None), (1 / 365.25, 1990, 0.1, None), (1, 0, 0, 1.0 * kernels.RBF(200.0))],
)
def test_a_weekly_cycle_is_not_taken_for_noise(unit, origin, slope, kernel, rng):
    days = np.arange(280.0)
    truth = cycle(days, 7) + slope * days
    model = fitted(origin + unit * days, truth, 0.1, rng, kernel)
    assert (
        rmse(model.predict(origin + unit * (days[:-1, None] + 0.5)), cycle(days + 0.5, 7)[:-1] + slope * days[:-1])
        < 0.15
    )


def test_a_cycle_within_bursts_of_measurements_far_apart(rng):
    x = (np.array([[0], [3e5], [1e7]]) + rng.uniform(0, 10, (3, 40))).ravel()
    assert fitted(x, cycle(x, 3), 0.1, rng).noise_variance_ == pytest.approx(0.01, rel=0.5)


def test_a_cycle_in_one_input_among_others(rng):
    X = np.column_stack([rng.standard_normal((200, 3)), np.arange(200.0)])
    assert fitted(X, 2 * X[:, 0] + cycle(X[:, 3], 10), 0.1, rng).noise_variance_ < 0.02


def test_labels_that_alternate_quickly():
    x = np.arange(300.0)[:, None]
    model = wk.GPClassifier().fit(x[::2], cycle(x[::2, 0] + 0.5, 20) > 0)
    assert model.score(x[1::2], cycle(x[1::2, 0] + 0.5, 20) > 0) >= 0.85


def test_two_terms_that_start_alike_find_two_scales(rng):
    x = rng.uniform(0, 100, 150)
    model = fitted(x, 5 * cycle(x, 70) + cycle(x, 5), 0.1, rng, 1.0 * kernels.RBF() + 1.0 * kernels.RBF())
    short, long = sorted([model.kernel_.k1.k2.length_scale, model.kernel_.k2.k2.length_scale])
    assert 1 < short < 3
    assert 12 < long < 50


@pytest.mark.parametrize(("given", "period"), [(1, 6.28), (3, 6.28), (6.3, 6.28), (1, 365.25), (50, 0.57)])
def test_a_period_is_found_from_any_start(given, period, rng):
    x = rng.uniform(0, 150 if period < 1 else 10 * period, 70)
    model = fitted(x, np.exp(cycle(x, period)), 0.1, rng, 1.0 * kernels.Periodic(given))
    assert model.kernel_.k2.period == pytest.approx(period, rel=2e-3)


def test_a_period_of_one_warped_column_beside_a_trend(rng):
    X = np.column_stack([rng.standard_normal(100), np.exp(rng.uniform(0, 10, 100))])
    periodic = kernels.Columns(kernels.Warped(kernels.Periodic(), "log"), 1)
    kernel = 1.0 * kernels.Columns(kernels.RBF(), 0) + 1.0 * periodic
    model = fitted(X, 10 * X[:, 0] + cycle(np.log(X[:, 1]), 1.7), 0.1, rng, kernel)
    assert model.kernel_.k2.k2.kernel.kernel.period == pytest.approx(1.7, rel=0.01)


def test_two_periods(rng):
    x = np.arange(150.0)
    kernel = 1.0 * kernels.Periodic() + 1.0 * kernels.Periodic()
    model = fitted(x, cycle(x, 7) + 3 * cycle(x, 30.4), 0.2, rng, kernel)
    assert sorted([model.kernel_.k1.k2.period, model.kernel_.k2.k2.period]) == pytest.approx([7, 30.4], rel=0.01)


def test_a_good_period_that_no_periodogram_shows_is_kept(rng):
    x = np.arange(130.0)
    pattern = rng.standard_normal(26)  # its power is spread evenly over all the harmonics
    model = fitted(x, np.tile(pattern, 5), 0.1, rng, 1.0 * kernels.Periodic(26.0, 0.1))
    assert model.kernel_.k2.period == pytest.approx(26, rel=1e-3)


def test_a_period_stays_within_the_users_bounds(rng):
    x = rng.uniform(0, 100, 100)
    kernel, priors = 1.0 * kernels.Periodic(), {"kernel__k2__period": (2, 5)}
    model = fitted(x, 1.5 * cycle(x, 17) + cycle(x, 3.1), 0.1, rng, kernel, priors=priors)
    assert model.kernel_.k2.period == pytest.approx(3.1, rel=0.01)


def test_the_periodogram_is_lomb_and_scargles(rng):
    x = np.concatenate([rng.uniform(0, 10, 30), rng.uniform(40, 45, 20)])
    y = cycle(x, 2.3) + rng.standard_normal(50)
    frequencies, power = (values[:400] for values in patterns.periodogram(x, y))
    assert_near(power, signal.lombscargle(x, y - y.mean(), 2 * np.pi * frequencies) / y.var(), 0.03)


def test_heavy_tailed_noise_shows_no_dependence(rng):
    x = np.arange(500.0)
    assert max(patterns.dependence(x, rng.standard_cauchy(500)).standard_errors for _ in range(50)) < 4
    found = patterns.dependence(x, cycle(x, 16) + rng.standard_normal(500))
    assert found.standard_errors > 6
    assert found.distance in (2, 4, 8)


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


@pytest.mark.parametrize("width", [32, 33, pytest.param(120, marks=pytest.mark.slow)])
def test_the_inputs_that_matter_are_found_at_any_width(width, rng):
    X, new = rng.uniform(size=(2, 250, width))
    model = fitted(X, friedman(X), 1.0, rng)
    assert set(np.argsort(model.hyperparameters_[SCALES])[:5]) == set(range(5))
    assert rmse(model.predict(new), friedman(new)) < 0.9


@pytest.mark.parametrize("width", [3, 40])
def test_the_default_length_scales_have_one_name_at_any_width(width, rng):
    X = rng.uniform(size=(30, width))
    model = fitted(X, X[:, 0], 0.1, rng, fixed=[SCALES])
    assert_near(model.kernel_.k2.length_scale, X.std(axis=0) * width**0.5, 1e-12)
    assert model.priors_.keys() == {"kernel__k1__value", "noise_variance"}


def test_images_share_one_length_scale(rng):
    images = rng.uniform(size=(30, 4, 4))
    assert np.ndim(wk.GPRegressor().fit(images, images.sum(axis=(1, 2))).kernel_.k2.length_scale) == 0


@pytest.mark.filterwarnings("ignore::widekern.FitWarning")
@pytest.mark.parametrize(("rows", "width"), [(30, 10), (50, 20), pytest.param(60, 150, marks=pytest.mark.slow)])
def test_intervals_cover_with_few_rows_for_each_input(rows, width, rng):
    covered = []
    for _ in range(8):
        X = rng.standard_normal((rows + 200, width))
        y = X[:, 0] + rng.standard_normal(len(X))
        mean, std = wk.GPRegressor().fit(X[:rows], y[:rows]).predict(X[rows:], return_std=True, include_noise=True)
        covered.append(np.abs(y[rows:] - mean) < 1.96 * std)
    assert 0.88 < np.mean(covered) < 0.98


@pytest.mark.filterwarnings("ignore::widekern.FitWarning")
def test_a_named_kernel_is_pooled_only_on_request(rng):
    X = rng.standard_normal((40, 15))
    y, kernel = X[:, 0] + rng.standard_normal(40), 1.0 * kernels.Matern(np.ones(15))
    default, plain = wk.GPRegressor().fit(X, y), wk.GPRegressor(kernel).fit(X, y)
    pooled = wk.GPRegressor(kernel, priors={SCALES: "pooled"}).fit(X, y)
    assert pooled.log_marginal_likelihood_ == pytest.approx(default.log_marginal_likelihood_, abs=0.2)
    assert plain.log_marginal_likelihood_ > pooled.log_marginal_likelihood_ + 2
    with pytest.raises(InputError, match="only length scales"):
        wk.GPRegressor(priors={"noise_variance": "pooled"}).fit(X, y)


def test_one_input_among_many_is_found_in_few_rows(rng):
    errors = []
    for _ in range(5):
        X, new = rng.standard_normal((2, 60, 80))
        errors.append(rmse(fitted(X, X[:, 0], 0.8, rng).predict(new), new[:, 0]))
    assert np.median(errors) < 0.35


@pytest.mark.filterwarnings("ignore::widekern.FitWarning")
@pytest.mark.parametrize("kernel", [None, 1.0 * kernels.Periodic() + 1.0 * kernels.RBF()])
@pytest.mark.parametrize("x", [[1.0], [1.0, 2.0], [3.0] * 9, [0.0, 1.0] * 6])
@pytest.mark.parametrize("size", [0, 1e100])
def test_data_with_no_pattern_to_measure(kernel, x, size, rng):
    y = size * rng.standard_normal(len(x))
    predicted = wk.GPRegressor(kernel).fit(np.c_[x], y).predict(np.c_[x])
    assert np.abs(predicted - y.mean()).max() <= np.ptp(y)


def test_the_gradient_of_the_pooling_penalty(rng):
    logs = np.r_[0.3 * rng.standard_normal(9), -3, 4]
    expected = optimize.approx_fprime(logs, lambda moved: pooling_penalty(moved, 40)[0])
    assert_near(pooling_penalty(logs, 40)[1], expected, 1e-4)


@pytest.mark.parametrize("count", [2, 50, 333])
def test_a_sample_has_distinct_rows(count, rng):
    X = rng.integers(0, 3, (400, 2)).astype(np.float32)
    assert len(set(sample_rows(X, X[:, 0], count, np.random.RandomState(0)))) == count


@pytest.mark.parametrize("others", [0, 3])
def test_a_sample_keeps_a_cycle_that_random_rows_would_lose(others, rng, monkeypatch):
    monkeypatch.setattr(climbing, "_LARGE_SAMPLE", 300)
    X = np.column_stack([np.arange(2000.0), rng.standard_normal((2000, others))])
    model = fitted(X, cycle(X[:, 0], 10) + X[:, 1:2].sum(axis=1), 0.1, rng, search_rows=320)
    assert model.report_.search_rows == 320
    assert model.noise_variance_ < 0.02


def test_many_inputs_without_a_fine_pattern_are_sampled_at_random(rng):
    X = rng.standard_normal((2000, 5))
    rows = sample_rows(X, np.sign(X[:, 0] + X[:, 1]), 400, np.random.RandomState(0))
    assert set(rows) == set(np.random.RandomState(0).permutation(2000)[:400])


def test_the_period_of_a_long_series_from_a_sample(rng):
    x = np.arange(1500.0)
    model = fitted(x, cycle(x, 7.3), 0.3, rng, 1.0 * kernels.Periodic(), search_rows=120)
    assert model.kernel_.k2.period == pytest.approx(7.3, rel=1e-3)


class Tilted(kernels.Kernel):
    """A constant function times exp(rate x)."""

    hyperparameters = ("rate",)

    def __init__(self, rate):
        self.rate = rate

    def tile(self, X, Y):
        return np.exp(self.rate * (X + Y.T))

    def diag(self, X):
        return np.exp(2 * self.rate * X[:, 0])


class BoundedTilt(Tilted):
    hyperparameters = {"rate": (-1.0, 0.5)}  # noqa: RUF012


@pytest.mark.parametrize(
    ("kernel", "rate", "expected"),
    [
        (Tilted(-0.5), -1.2, -1.2),
        (Tilted(-0.5), 0.7, 0.7),
        (BoundedTilt(0.0), -0.6, -0.6),
        (BoundedTilt(0.0), 0.7, 0.5),
    ],
)
def test_signed_and_bounded_hyperparameters(kernel, rate, expected, rng):
    x = np.linspace(0, 2, 40)
    with warnings.catch_warnings(action="ignore", category=wk.FitWarning):
        model = fitted(x, np.exp(rate * x), 0.01, rng, kernel, normalize_y=False)
    assert model.kernel_.rate == pytest.approx(expected, abs=0.02)


def test_the_default_prior_of_a_bounded_hyperparameter_is_cut_off(rng):
    x = np.linspace(0, 2, 10)
    model = fitted(
        x, np.exp(0.3 * x), 1.0, rng, BoundedTilt(0.0), noise_variance=1.0, fixed="noise_variance", normalize_y=False
    )
    rates, prior = np.linspace(-1, 0.5, 301), stats.truncnorm(-1 / 0.75, 0.5 / 0.75, scale=0.75)
    likelihoods = np.exp([model.log_marginal_likelihood({"kernel__rate": rate}) for rate in rates])
    evidence = wk.evidence(model)
    assert evidence.log_evidence == pytest.approx(np.log(np.trapezoid(likelihoods * prior.pdf(rates), rates)), abs=0.15)
    assert -1 < evidence.samples["kernel__rate"].min() < evidence.samples["kernel__rate"].max() < 0.5


@pytest.mark.parametrize("priors", [None, {"noise_variance": (1e-8, 1), SCALES: (0.01, 100)}])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_no_noise_and_an_idle_input_give_no_warning(priors, noise, rng):
    X = rng.uniform(size=(40, 3))
    for count in 15, 25, 40:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ConvergenceWarning)
            model = fitted(X[:count], np.sin(4 * X[:count, 0]) + X[:count, 1], noise, rng, priors=priors)
    assert model.hyperparameters_[SCALES].argmax() == 2


def test_a_bound_that_holds_the_fit_back_gives_a_warning(rng):
    x = np.linspace(0, 6, 40)
    with pytest.warns(ConvergenceWarning, match="noise_variance ended on its lower bound, 0.5, .* widen its prior"):
        fitted(x, 3 * np.sin(x), 0.05, rng, priors={"noise_variance": (0.5, 2)})
    with pytest.warns(ConvergenceWarning, match="kernel__rate ended on its upper bound.* Start it higher"):
        fitted(x / 100, np.exp(x / 3), 0.1, rng, Tilted(-0.5), normalize_y=False)


def test_adaptive_sampling_learns_a_shifted_and_stretched_target(rng):
    target = stats.multivariate_normal([2, 0, 0, -1], np.diag([9, 0.1, 4, 1]))
    points, log_weights = adaptive_draws(lambda z: 5 + target.logpdf(z), 4, 600, rng, lambda share: None)
    assert effective_sample_size(log_weights) >= 200
    assert special.logsumexp(log_weights) - np.log(len(points)) == pytest.approx(5, abs=0.15)
    assert special.softmax(log_weights) @ points == pytest.approx(target.mean, abs=0.6)


def test_the_evidence_of_a_skewed_posterior_has_samples_that_match_quadrature(rng):
    x = np.linspace(0, 1, 12)
    model = fitted(x, x, 0.1, rng, 1.0 * kernels.RBF(), noise_variance=0.01, fixed="noise_variance", normalize_y=False)
    y, evidence = model.observations_.y, wk.evidence(model)
    amplitudes, lengths = np.meshgrid(*[np.linspace(-4, 4, 81)] * 2)  # in standard deviations of their priors
    log_lengths = np.log(x.std()) + 2 * lengths
    shapes = np.exp(-(((x - x[:, None]) / np.exp(log_lengths)[..., None, None]) ** 2) / 2)
    covariances = np.mean(y**2) * np.exp(2.5 * amplitudes)[..., None, None] * shapes + 0.01 * np.eye(12)
    log_posterior = -(np.linalg.inv(covariances) @ y @ y + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
    log_posterior += stats.norm.logpdf(amplitudes) + stats.norm.logpdf(lengths)
    weights = special.softmax(log_posterior)
    mean = np.sum(weights * log_lengths)
    samples = np.log(evidence.samples[SCALES])
    assert abs(evidence.log_evidence - special.logsumexp(log_posterior) - np.log(0.1**2)) < 3 * evidence.error < 0.6
    assert samples.mean() == pytest.approx(mean, abs=0.15)
    assert samples.std() == pytest.approx(np.sqrt(np.sum(weights * (log_lengths - mean) ** 2)), rel=0.2)
    assert 100 <= evidence.effective_sample_size <= 300
    assert np.unique(samples, return_counts=True)[1].max() <= 8


@pytest.mark.slow
def test_samples_that_are_worth_few_give_a_warning(rng):
    X = rng.standard_normal((25, 40))
    model = fitted(X, X[:, 0], 0.3, rng)
    with pytest.warns(ConvergenceWarning, match="effective sample size of"):
        assert wk.evidence(model, n_samples=100).effective_sample_size < 10


def test_the_evidence_keeps_a_period_that_is_far_from_its_prior(rng):
    x = rng.uniform(0, 600, 40)
    model = fitted(x, cycle(x, 30), 0.1, rng, 1.0 * kernels.Periodic())
    with pytest.warns(ConvergenceWarning, match="period more than 6 standard deviations"):
        evidence = wk.evidence(model, n_samples=40)
    assert evidence.samples["kernel__k2__period"] == pytest.approx(30, rel=0.01)
