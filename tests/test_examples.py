"""The gallery is current, and each of its scripts shows what its page says."""

import runpy
import sys

import numpy as np
import pytest
from matplotlib import pyplot

import build_gallery
from optional import needs_torch

pytestmark = pytest.mark.filterwarnings("error::widekern.FitWarning")


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Return a function that runs a script, checks that it drew its pictures, and returns its variables."""

    def run(name, *arguments):
        script = build_gallery.ROOT / "examples" / name
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        variables = runpy.run_path(str(script))
        assert {path.name for path in tmp_path.iterdir()} == set(build_gallery.Example.read(script).pictures)
        return variables

    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield run
    pyplot.close("all")


def test_the_gallery_is_current():
    written = {path: path.read_text(encoding="utf-8") for path in build_gallery.GALLERY.glob("*.md")}
    assert written == build_gallery.pages(), "run tools/build_gallery.py"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*ended on its")
def test_structure_function(run_example):
    result = run_example("structure_function.py")
    assert 0.5 < result["best"].chi2_per_point_ < 1.5
    inside, beyond, far, _ = result["comparison"].predict(result["points"], return_std=True)[1]
    assert inside < beyond < far


@pytest.mark.slow
def test_wiggles(run_example):
    spreads = run_example("wiggles.py", "--replicas", 3)["spreads"]
    assert spreads["width 100, penalty 1"][0] < spreads["Gaussian process"][0]


def test_wide_limit(run_example):
    errors = run_example("wide_limit.py")["errors"]
    assert errors[2048] < 0.1 < errors[16]


@pytest.mark.slow
def test_digits(run_example):
    errors = run_example("digits.py")["errors"]
    linear = errors.pop("linear")
    assert all(curve[-1] < linear[-1] / 2 for curve in errors.values())


@pytest.mark.slow
def test_distillation(run_example):
    result = run_example("distillation.py", "--steps", 60)
    assert result["before"] < 0.75 < 0.9 < result["after"]


def test_seasons(run_example):
    result = run_example("seasons.py")
    assert result["coverage"] > 0.85
    assert np.corrcoef(result["mean"], result["cycle"][~result["past"]])[0, 1] > 0.7


def test_deconvolution(run_example):
    result = run_example("deconvolution.py")
    first, valley, second = result["model"].predict([[4.0], [5.1], [6.0]])
    assert first > second > valley + 0.2
    fitted_area = result["area"] @ result["model"].predict(result["grid"][:, None])
    assert fitted_area == pytest.approx(result["area"] @ result["truth"], rel=1e-6)


def test_next_measurement(run_example):
    result = run_example("next_measurement.py")
    assert result["experiment"](result["best"]) > 0.99 * result["experiment"](result["candidates"]).max()


@pytest.mark.slow
def test_co2(run_example):
    result = run_example("co2.py")
    season, _ = result["curves"]["season"]
    assert np.corrcoef(season, np.sin(2 * np.pi * result["times"][:, 0]))[0, 1] > 0.99
    assert result["model"].noise_variance_ == pytest.approx(0.2**2, rel=0.5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*ended on its")
def test_parton(run_example):
    result = run_example("parton.py")
    x, (mean, std) = result["points"], result["bands"]["averaged over hyperparameters"]
    measured = (x > 0.1) & (x < 0.7)
    assert np.all(np.abs(mean - 2 * x**-0.2 * (1 - x) ** 2.5)[measured] < 3 * std[measured])
    assert std[0] > 100 * std[measured].max()
    assert np.abs(result["replicas"][-1]).max() < 1e-3


@pytest.mark.slow
def test_hubble(run_example):
    result = run_example("hubble.py")
    z = result["redshifts"]
    truth = 70 * np.sqrt(0.3 * (1 + z) ** 3 + 0.7)
    assert abs(result["H0"] - 70) < 2 * result["H0_std"] < 15
    assert np.all(np.abs(result["slope"] - np.gradient(truth, z)) < 3 * result["slope_std"])


@pytest.mark.slow
def test_light_curve(run_example):
    result = run_example("light_curve.py")
    assert result["comparison"].probabilities["rotation"] > 0.99
    assert abs(result["periods"].mean() - 3.9) < 3 * result["periods"].std() < 0.3


@pytest.mark.slow
def test_clouds(run_example):
    result = run_example("clouds.py")
    assert result["model"].report_.solver == "vecchia"
    assert result["model"].noise_variance_ == pytest.approx(0.2**2, rel=0.2)
    scores = ((result["draw"] - result["mean"]) / result["std"])[result["hidden"]]
    assert scores.std() == pytest.approx(1, abs=0.25)


def test_coal(run_example):
    result = run_example("coal.py")
    assert result["rate"][15] > 2 * result["rate"][85]
    assert result["rate_low"][15] < 3 < result["rate_high"][15]
    assert result["coverage"] > 0.92


class TestWithPyTorch:
    pytestmark = needs_torch

    def test_cookbook(self, run_example):
        result = run_example("cookbook.py", "--networks", 8)
        assert result["inside"] > 0.85
        assert 0.6 < np.median(result["on_grid"][:, -1].std(axis=0, ddof=1) / result["std"][-1]) < 1.6

    def test_tangent_limit(self, run_example):
        result = run_example("tangent_limit.py", "--networks", 3)
        for errors in result["errors"].values():  # The widths span a factor of 64.
            assert 3 < errors[0] / errors[-1] < 20
        assert result["movements"][-1] < result["movements"][0] / 5

    @pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")  # BoTorch warns when it retries.
    def test_bayesian_optimization(self, run_example):
        result = run_example("bayesian_optimization.py", "--runs", 1, "--steps", 2)
        assert result["wave"](result["tried"]).max() > 0.97 * result["wave"](result["grid"]).max()


@pytest.mark.slow
def test_cora(run_example):
    result = run_example("cora.py")
    without_edges = max(score for (hops, _), score in result["scores"].items() if hops == 0)
    assert result["accuracy"] > 0.85 > without_edges
