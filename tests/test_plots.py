"""Each figure draws the numbers that it should, and renders."""

import io

import numpy as np
import pandas as pd
import pytest

import widekern as wk
from helpers import assert_near
from widekern import kernels, plots

X = np.linspace(0.05, 4, 30)[:, None]
Y = np.sin(X[:, 0]) + 0.1 * np.random.default_rng(0).standard_normal(30)


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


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


def test_inference_plots():
    result = wk.compare(
        {"smooth": wk.GPRegressor().fit(X, Y), "rough": wk.GPRegressor(1.0 * kernels.Brownian()).fit(X, Y)}
    )
    (ax,) = rendered(plots.model_evidence(result))
    assert ax.get_yticklabels()[0].get_text().startswith(result.best)
    assert len(rendered(plots.hyperparameter_posterior(result.evidences["smooth"]))) == 6


def test_network_plots(rng):
    assert [len(ax.lines) for ax in rendered(plots.prior_samples(n_samples=2))] == [3] * 6
    assert "chaotic" in rendered(plots.correlation_map("erf"))[0].get_legend().get_texts()[-1].get_text()
    assert rendered(plots.phase_diagram("relu", [1, 3], [0.1, 0.2]))[0].lines[0].get_xdata() == pytest.approx([2, 2])
    ensembles = {(width, 0.1): rng.standard_normal((4, 30)) for width in (50, 5)}
    axes = rendered(plots.ensemble_comparison(wk.GPRegressor().fit(X, Y), X, ensembles))
    assert_near(axes[0].lines[1].get_ydata(), ensembles[5, 0.1].mean(axis=0), 1e-12)
