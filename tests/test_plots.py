"""Each figure draws the numbers that it should, and renders."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import widekern as wk
from helpers import assert_near
from widekern import analysis, kernels, plots

X = np.linspace(0.05, 4, 30)[:, None]
Y = np.sin(X[:, 0]) + 0.1 * np.random.default_rng(0).standard_normal(30)
Z_95 = 1.959964


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


def band_edges(ax, index=0):
    """Return the lower and upper edge of a filled band."""
    x, y = ax.collections[index].get_paths()[0].vertices.T
    heights = [y[x == value] for value in np.unique(x)]
    return np.array([pair.min() for pair in heights]), np.array([pair.max() for pair in heights])


def error_bars(ax, index=0):
    """Return the points of an error-bar plot, and half the length of each bar."""
    points, _, (bars,) = ax.containers[index]
    return points.get_xydata().astype(float), np.array([np.ptp(bar, axis=0).max() / 2 for bar in bars.get_segments()])


def histogram_range(ax):
    return ax.patches[0].get_x(), ax.patches[-1].get_x() + ax.patches[-1].get_width()


def test_fit_draws_both_bands_and_the_data_with_their_errors():
    errors = np.linspace(0.05, 0.2, 30)
    model = wk.GPRegressor(kernels.RBF(), 0.01, optimize=False).fit(X, Y + 100, y_std=errors)
    x = np.linspace(-1, 6, 15)
    (ax,) = rendered(plots.fit(model, x))
    mean, std = model.predict(x[:, None], return_std=True)
    lower, upper = band_edges(ax)
    assert_near(upper - mean, Z_95 * std, 1e-6)
    assert_near(mean - lower, Z_95 * std, 1e-6)
    assert_near(ax.lines[2].get_ydata() - mean, Z_95 * np.sqrt(std**2 + 0.01), 1e-6)
    points, lengths = error_bars(ax)
    assert_near(points, np.column_stack([X, Y + 100]), 1e-12)
    assert_near(lengths, errors, 1e-9)
    shaded = [ax.transData.inverted().transform(patch.get_window_extent())[:, 0] for patch in ax.patches]
    assert_near(shaded, [[-1, 0.05], [4, 6]], 1e-6)


def test_fit_moves_the_data_of_one_output_to_the_slice(rng):
    rows = rng.uniform(size=(20, 2))
    outputs = np.column_stack([rows[:, 0], 2 * rows[:, 0] - 3 * rows[:, 1]])
    model = wk.GPRegressor(kernels.Polynomial(1), 1e-8, optimize=False).fit(rows, outputs)
    ax = Figure().subplots()
    assert plots.fit(model, column=1, at=[5.0, 0.0], output=1, ax=ax) is ax.figure
    x, y = ax.containers[0][0].get_data()
    assert_near(x, rows[:, 1], 1e-12)
    assert_near(y, 10 - 3 * rows[:, 1], 1e-5)


def test_fit_extrapolates_only_within_the_kernels_domain():
    frame = pd.DataFrame(X, columns=["$a^$"])
    model = wk.GPRegressor(1.0 * kernels.Warped(kernels.RBF())).fit(frame, Y)
    (ax,) = rendered(plots.fit(model))
    x, mean = ax.lines[0].get_data()
    assert 0 < x[0] < X.min() < X.max() + 0.9 < x[-1]
    assert_near(mean, model.predict(pd.DataFrame({"$a^$": x})), 1e-9)


def test_calibration_exposes_overconfidence(rng):
    X_test = rng.uniform(0, 4, (2000, 1))
    model = wk.GPRegressor(kernels.RBF(), 0.01, fixed=["noise_variance"]).fit(X, Y)
    for noise, expected in (0.1, 0.95), (0.3, 0.52):
        (ax,) = rendered(plots.calibration(model, X_test, np.sin(X_test[:, 0]) + noise * rng.standard_normal(2000)))
        assert dict(ax.lines[1].get_xydata())[0.95] == pytest.approx(expected, abs=0.04)
    (ax,) = rendered(plots.calibration(wk.GPClassifier().fit(X, Y > 0), X_test, X_test[:, 0] < np.pi))
    assert ax.lines[1].get_ydata()[-1] > 0.95


def test_model_evidence_draws_each_models_shortfall_and_error():
    models = {"rough": wk.GPRegressor(1.0 * kernels.Brownian()), "smooth": wk.GPRegressor(1.0 * kernels.RBF())}
    result = wk.compare({name: model.fit(X, Y) for name, model in models.items()}, n_samples=50)
    (ax,) = rendered(plots.model_evidence(result))
    assert [label.get_text().split()[0] for label in ax.get_yticklabels()] == ["smooth", "rough"]
    rough, smooth = (result.evidences[name] for name in models)
    points, lengths = error_bars(ax)
    assert_near(points, [[0, 0], [rough.log_evidence - smooth.log_evidence, 1]], 1e-12)
    assert_near(lengths, [smooth.error, rough.error], 1e-9)


def test_the_posterior_shows_positive_hyperparameters_by_their_logarithms():
    model = wk.GPRegressor(kernels.Envelope(1.0 * kernels.RBF(0.3), a=0.5)).fit(X / 5, Y)
    evidence = wk.evidence(model, n_samples=50)
    first, pair, second = rendered(plots.hyperparameter_posterior(evidence, ["kernel__a", "noise_variance"]))
    exponent, noise = evidence.samples["kernel__a"], np.log10(evidence.samples["noise_variance"])
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("a", "log10 noise_variance")
    assert_near(pair.lines[0].get_xydata(), np.column_stack([exponent, noise]), 1e-12)
    assert_near(histogram_range(first), [exponent.min(), exponent.max()], 1e-9)
    assert_near(histogram_range(second), [noise.min(), noise.max()], 1e-9)
    with pytest.raises(wk.InputError, match="not among the free"):
        plots.hyperparameter_posterior(evidence, ["width"])


def test_many_hyperparameters_get_a_histogram_each(rng):
    rows = rng.standard_normal((30, 5))
    model = wk.GPRegressor(kernels.RBF(np.ones(5))).fit(rows, np.sin(rows).sum(axis=1) + rng.normal(0, 0.3, 30))
    evidence = wk.evidence(model, n_samples=50)
    axes = {ax.get_xlabel(): ax for ax in rendered(plots.hyperparameter_posterior(evidence))}
    assert axes.keys() == {"log10 noise_variance", *(f"log10 length_scale[{index}]" for index in range(5))}
    last = np.log10(evidence.samples["kernel__length_scale"][:, 4])
    assert_near(histogram_range(axes["log10 length_scale[4]"]), [last.min(), last.max()], 1e-9)


def test_prior_samples_follow_their_kernel():
    x = np.array([1.0, 2.0, 4.0])
    (ax,) = rendered(plots.prior_samples({"walk": kernels.Brownian()}, x, n_samples=300))
    assert_near(band_edges(ax)[1], Z_95 * np.sqrt(x), 1e-6)
    assert_near(np.cov([line.get_ydata() for line in ax.lines[1:]], rowvar=False), np.minimum.outer(x, x), 0.2)
    titles = [ax.get_title() for ax in plots.prior_samples(x=x).axes]
    assert titles[:2] == ["RBF", "Brownian"]
    assert len(set(titles)) == 6


def test_the_correlation_map_of_relu_is_the_arc_cosine_kernel():
    left, right = rendered(plots.correlation_map("relu", [2.0], 0.0))
    before, after = left.lines[1].get_data()
    assert_near(after, (np.sqrt(1 - before**2) + (np.pi - np.arccos(before)) * before) / np.pi, 1e-9)
    assert_near(right.lines[0].get_ydata()[:2], [0, 1 / np.pi], 1e-9)
    assert "chaotic" in plots.correlation_map("erf").axes[0].get_legend().get_texts()[-1].get_text()


def test_the_phase_diagram_has_weights_across_and_biases_up():
    weights, biases = [1.0, 2.0, 3.0], [0.1, 0.2]
    ax = rendered(plots.phase_diagram("erf", weights, biases))[0]
    depths = ax.collections[0].get_array()
    assert depths[1, 0] == pytest.approx(analysis.signal_propagation("erf", 1.0, 0.2).correlation_depth)
    assert plots.phase_diagram("relu", weights, biases).axes[0].lines[0].get_xdata() == pytest.approx([2, 2])


def test_each_ensemble_is_drawn_in_its_own_panel(rng):
    ensembles = {(width, 0.1): rng.standard_normal((4, 30)) for width in (50, 5)}
    model = wk.GPRegressor(kernels.RBF(), 0.01, optimize=False).fit(X, Y)
    axes = rendered(plots.ensemble_comparison(model, X, ensembles))
    for ax, width in zip(axes, (5, 50), strict=True):
        members = ensembles[width, 0.1]
        assert ax.get_title() == f"width {width}, penalty 0.1"
        assert_near(band_edges(ax, 1)[1] - members.mean(axis=0), Z_95 * members.std(axis=0), 1e-6)
        assert_near(band_edges(ax)[1] - model.predict(X), Z_95 * model.predict(X, return_std=True)[1], 1e-6)
