"""Posteriors of hyperparameters that have heavy tails, or are too far from Gaussian for importance sampling."""

import numpy as np
import pytest
from scipy import signal, special, stats

import widekern as wk
from widekern import kernels
from widekern.models.gp.integration import methods
from widekern.models.gp.integration.chains import bridged_integral, chain_sample_size, hamiltonian_chain
from widekern.models.gp.integration.importance import Draws

X = np.linspace(0.3, 1, 8)[:, None]
Y = np.cos(2 * X[:, 0])
FAR = np.array([[0.003]])
POWER = stats.uniform(-0.9, 0.9)


@pytest.fixture(scope="module")
def power_law():
    """Return a model whose band at small x hangs on an exponent that the data hardly constrain."""
    kernel = kernels.Envelope(kernels.RBF(0.3), a=-0.5).named("f")
    fixed = ["f.length_scale", "noise_variance"]
    model = wk.GPRegressor(kernel, 0.01, priors={"f.a": POWER}, fixed=fixed, optimize=False, normalize_y=False)
    return model.fit(X, Y)


@pytest.fixture(scope="module")
def by_quadrature():
    """Return that model's log evidence, the posterior mean of its exponent, and its standard deviation at FAR."""
    powers, x, rows = POWER.ppf((np.arange(200) + 0.5) / 200), np.vstack([FAR, X]), []
    for power in powers:
        gram = (x * x.T) ** power * np.exp(-(((x - x.T) / 0.3) ** 2) / 2)
        covariance = gram[1:, 1:] + 0.01 * np.eye(len(X))
        gain = np.linalg.solve(covariance, gram[0, 1:])
        rows.append([stats.multivariate_normal(cov=covariance).logpdf(Y), gain @ Y, gram[0, 0] - gain @ gram[0, 1:]])
    log_likelihoods, means, variances = np.transpose(rows)
    weights = special.softmax(log_likelihoods)
    std = np.sqrt(weights @ (variances + means**2) - (weights @ means) ** 2)
    return special.logsumexp(log_likelihoods) - np.log(len(powers)), weights @ powers, std


def test_a_band_includes_the_tails_of_the_posterior(power_law, by_quadrature):
    log_evidence, power, std = by_quadrature
    evidence = wk.evidence(power_law)
    assert evidence.log_evidence == pytest.approx(log_evidence, abs=0.01)
    assert evidence.predict(FAR, return_std=True)[1] == pytest.approx(std, rel=0.02)
    assert evidence.short_names == {"kernel__a": "f.a"}
    assert evidence.samples["f.a"].shape == (300,)
    assert evidence.samples["f.a"].mean() == pytest.approx(power, abs=0.03)


def test_a_chain_takes_over_from_degenerate_draws(power_law, by_quadrature, monkeypatch):
    degenerate = Draws(np.linspace(-2, 2, 40)[:, None], 50.0 * np.arange(40))
    monkeypatch.setattr(methods, "adaptive_draws", lambda *arguments: degenerate)
    evidence = wk.evidence(power_law, n_samples=100)
    samples = evidence.samples["f.a"]
    assert abs(evidence.log_evidence - by_quadrature[0]) < 3 * evidence.error < 0.4
    assert 20 < evidence.effective_sample_size <= 100
    assert abs(samples.mean() - by_quadrature[1]) < 3 * samples.std() / evidence.effective_sample_size**0.5


def test_a_chain_samples_and_integrates_a_skewed_density(rng):
    shapes = np.linspace(1, 3, 8)  # the logarithms of gamma variables

    def cost(z):
        return np.sum(np.exp(z) - shapes * z), np.exp(z) - shapes

    points, log_densities = hamiltonian_chain(cost, np.zeros(8), np.eye(8), 1500, 3.0, rng, lambda share: None)
    assert points.mean(axis=0) == pytest.approx(special.digamma(shapes), abs=0.2)
    assert points.var(axis=0) == pytest.approx(special.polygamma(1, shapes), rel=0.3)
    log_value, error = bridged_integral(lambda z: -cost(z)[0], points, log_densities, rng)
    assert abs(log_value - special.gammaln(shapes).sum()) < 3 * error < 0.2


def test_the_sample_size_of_a_chain_follows_its_autocorrelation(rng):
    chain = signal.lfilter([1], [1, -0.8], rng.standard_normal((20_000, 1)), axis=0)
    assert chain_sample_size(chain) == pytest.approx(len(chain) * (1 - 0.8) / (1 + 0.8), rel=0.2)
    assert chain_sample_size(np.ones((50, 2))) == 1


def test_samples_answer_to_short_names_however_they_are_asked(power_law):
    samples = wk.evidence(power_law, n_samples=20).samples
    assert "f.a" in samples
    assert samples.get("f.a") is samples["kernel__a"]
    assert "f.length_scale" not in samples
    assert samples.get("f.length_scale", 3) == 3


def test_rates_for_different_exposures_are_ranked_but_not_averaged():
    counts = np.array([21, 18, 25, 19, 22, 17, 20, 23])

    def fitted(exposure):
        model = wk.GPRegressor(0.1 * kernels.RBF(), fixed=["kernel"], likelihood="poisson")
        return model.fit(X, counts, exposure=exposure)

    comparison = wk.compare({"weekly": fitted(None), "daily": fitted(7)})
    assert comparison.probabilities["daily"] == pytest.approx(0.5)
    for ask in comparison.predict, comparison.sample_y:
        with pytest.raises(wk.InputError, match="different exposures"):
            ask(X)
    alike = wk.compare({"implied": fitted(None), "given": fitted(1)})
    assert alike.predict(X) == pytest.approx(fitted(None).predict(X))
