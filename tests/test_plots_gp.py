"""The numbers drawn for Gaussian processes: likelihoods, gaps, components, derivatives and corner plots."""

import numpy as np
import pytest
from scipy import stats

import widekern as wk
from widekern import plots
from widekern.kernels import RBF, Coregional, Periodic

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 12, 50)[:, None]
Y = np.sin(X[:, 0]) + 0.1 * RANDOM.standard_normal(50)
EXPOSURE = RANDOM.uniform(2, 8, 50)
COUNTS = RANDOM.poisson(EXPOSURE * np.exp(np.sin(X[:, 0] / 2)))
GRID = np.array([1.0, 5.0, 14.0])


def band_of(ax):
    """Return the lower and upper edge of the first band, at each of its points."""
    corners = ax.collections[0].get_paths()[0].vertices
    edges = [corners[corners[:, 0] == x, 1] for x in np.unique(corners[:, 0])]
    return np.array([[edge.min(), edge.max()] for edge in edges]).T


def dotted(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_linestyle() == ":"])


def normal_band(mean, std):
    return np.array(stats.norm.interval(0.95, mean, std))


@pytest.mark.parametrize("likelihood", ["student-t", "heteroscedastic"])
def test_a_new_observation_has_its_likelihoods_interval(likelihood):
    gp = wk.GPRegressor(likelihood=likelihood).fit(X, Y)
    assert dotted(plots.fit(gp, GRID).axes[0]) == pytest.approx(np.array(gp.predict_interval(GRID[:, None])))


def test_counts_are_drawn_as_rates():
    gp = wk.GPRegressor((1.0 * RBF()).named("all"), likelihood="poisson").fit(X, COUNTS, exposure=EXPOSURE)
    ax, typical = plots.fit(gp, GRID).axes[0], np.median(EXPOSURE)
    assert ax.containers[0][0].get_ydata() == pytest.approx(COUNTS / EXPOSURE)
    assert dotted(ax) * typical == pytest.approx(np.array(gp.predict_interval(GRID[:, None], exposure=typical)))
    draws = gp.sample_y(GRID[:, None], 40_000)
    assert band_of(ax) == pytest.approx(np.quantile(draws, [0.025, 0.975], axis=1), rel=0.03)
    stated, observed = plots.calibration(gp, X, COUNTS, exposure=EXPOSURE).axes[0].containers[0][0].get_data()
    assert observed == pytest.approx(stated, abs=0.17)


def test_a_tables_counts_are_drawn_as_rates():
    table = {"x": X[:, 0], "hours": EXPOSURE, "n": COUNTS}
    ax = plots.table(wk.TableModel("n", kernel=RBF(), likelihood="poisson", exposure="hours").fit(table), table).axes[0]
    assert ax.get_ylabel() == "n / hours"
    assert ax.containers[0][0].get_ydata() == pytest.approx(COUNTS / EXPOSURE)
    x, rate = (values[150:-150] for values in ax.lines[0].get_data())
    assert rate == pytest.approx(np.exp(np.sin(x / 2)), rel=0.4)


def test_an_output_with_gaps():
    both = np.column_stack([Y, -2 * Y[:] + 0.1 * RANDOM.standard_normal(50)])
    both[30:, 1] = np.nan
    gp = wk.GPRegressor(Coregional(RBF())).fit(X, both)
    ax = plots.fit(gp, GRID, output=1).axes[0]
    assert ax.containers[0][0].get_ydata() == pytest.approx(both[:30, 1])
    assert band_of(ax) == pytest.approx(normal_band(*gp.predict(GRID[:, None], return_std=True))[:, :, 1])
    assert ax.patches[0].get_x() == X[29, 0]


def test_components_and_the_derivative():
    gp = wk.GPRegressor((1.0 * Periodic(6.3)).named("cycle"), mean=wk.means.Polynomial(1)).fit(X, Y + X[:, 0] / 2)
    for ax, name in zip(plots.components(gp, GRID).axes, ["mean", "cycle"], strict=True):
        assert ax.get_ylabel() == name
        assert band_of(ax) == pytest.approx(normal_band(*gp.predict_component(GRID[:, None], name, return_std=True)))
    ax = plots.derivative(gp, GRID).axes[0]
    assert ax.lines[0].get_ydata() == pytest.approx(np.cos(GRID) + 0.5, abs=0.1)
    assert band_of(ax) == pytest.approx(normal_band(*gp.predict_gradient(GRID[:, None], return_std=True))[:, :, 0])


def test_a_corner_plot_and_an_averaged_fit():
    evidence = wk.evidence(wk.GPRegressor((1.0 * RBF()).named("wave")).fit(X, Y), n_samples=60)
    panels = plots.corner(evidence).axes
    assert [ax.get_xlabel() for ax in panels[-3:]] == ["wave.variance", "wave.length_scale", "noise_variance"]
    assert (panels[-2].get_xscale(), panels[-2].get_yscale()) == ("log", "log")
    drawn = np.array(panels[-2].lines[0].get_data())
    assert drawn == pytest.approx(np.array([evidence.samples["wave.length_scale"], evidence.samples["noise_variance"]]))
    density, edges, _ = plots.corner(evidence, ["wave.length_scale"]).axes[0].patches[0].get_data()
    assert density @ np.diff(np.log10(edges)) == pytest.approx(1)
    assert edges[[0, -1]] == pytest.approx([drawn[0].min(), drawn[0].max()])
    expected = normal_band(*evidence.predict(GRID[:, None], return_std=True))
    assert band_of(plots.fit(evidence, GRID).axes[0]) == pytest.approx(expected)
