"""The image classifier and regressor, in Python and on the command line."""

import csv
import io
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, special
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

import widekern as wk
from helpers import assert_near
from widekern import FitWarning, InputError, MemoryLimitError, kernels, plots
from widekern.cli import estimate
from widekern.models.images.held_out import Probes, calibrated, left_out_predictions
from widekern.models.images.kernel import MirroredGaussian
from widekern.models.images.preparation import resampled

DIGITS = load_digits()
ORDER = np.random.default_rng(0).permutation(len(DIGITS.target))
IMAGES, LABELS = (15 * DIGITS.images[ORDER]).astype(np.uint8), DIGITS.target[ORDER]


@pytest.fixture(scope="module")
def model():
    return wk.ImageClassifier("quick").fit(IMAGES[:200], LABELS[:200])


def stripes(count, rng, size=(16, 16)):
    """Noisy colour images that brighten to the right (class 0) or downwards (class 1) in repeated ramps."""
    labels, (rows, columns) = np.arange(count) % 2, np.indices(size)
    ramps = np.array([((rows if label else columns) + rng.integers(6)) % 6 / 6 for label in labels])
    return ramps[..., None] * rng.uniform(0.5, 1, (count, 1, 1, 3)) + 0.1 * rng.random((count, *size, 3)), labels


def test_digits_are_classified_with_calibrated_probabilities(model):
    probabilities, labels = model.predict_proba(IMAGES[200:1000]), LABELS[200:1000]
    error = np.mean(probabilities.argmax(axis=1) != labels)
    assert error < 0.05
    assert 1 - probabilities.max(axis=1).mean() == pytest.approx(error, abs=0.025)
    assert model.report_.loo_error == pytest.approx(error, abs=0.03)


@pytest.mark.parametrize("sides_matter", [False, True])
def test_mirroring_is_chosen_where_it_helps(sides_matter, rng):
    patterns = ndimage.gaussian_filter(rng.standard_normal((15, 16, 16)), (0, 1, 1))
    both = np.concatenate([patterns, patterns[:, :, ::-1]])
    shown = np.concatenate([np.arange(30), rng.integers(30, size=70)]) if sides_matter else rng.integers(30, size=100)
    images, labels = both[shown] + 0.05 * rng.standard_normal((100, 16, 16)), shown if sides_matter else shown % 15
    model = wk.ImageClassifier("quick").fit(images[:70], labels[:70])
    assert (model.report_.mirroring == 0) == sides_matter
    assert model.score(images[70:], labels[70:]) > 0.9


def test_the_mirrored_kernel_equals_a_fit_on_both_copies(rng):
    rows = rng.standard_normal((25, 7))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    (X, X_test), y, signs = np.split(rows, [20]), rng.standard_normal(20), np.array([1, 1, 1, -1, -1, -1, -1])
    doubled = wk.KernelRidgeRegressor(kernels.RBF(0.5), ridge=0.1).fit(np.vstack([X, X * signs]), np.tile(y, 2))
    kernel = MirroredGaussian(4.0, 3, 1.0)
    assert_near(kernel(X_test, X) @ np.linalg.solve(kernel(X) + 0.05 * np.eye(20), y), doubled.predict(X_test), 1e-8)
    assert_near(kernel.diag(X), np.diag(kernel(X)), 1e-12)
    assert_near(kernel(X, device="cuda"), kernel(X), 1e-12)


def test_leave_one_out_predictions_exactly_and_by_probes(rng):
    X, targets = rng.standard_normal((900, 30)), rng.standard_normal((900, 2))
    gram = kernels.RBF(4.0)(X)
    shifted, exact = gram + 0.01 * np.eye(900), left_out_predictions(gram, targets, 0.01)
    assert_near(exact[0], gram[0, 1:] @ np.linalg.solve(shifted[1:, 1:], targets[1:]), 1e-8)
    probes = Probes.for_rows(900, 12_000 * 900, rng)
    assert (probes.columns, len(probes.signs)) == (12, 72)
    estimate = probes.left_out_predictions(targets, np.linalg.solve(shifted, probes.beside(targets)), 0.01)
    assert np.linalg.norm(estimate - exact[:72]) < 0.08 * np.linalg.norm(targets[:72] - exact[:72])


def test_calibration_finds_the_true_slope_and_never_certainty(rng):
    scores = rng.random((5000, 4))
    labels = (special.softmax(6 * scores, axis=1).cumsum(axis=1) > rng.random((5000, 1))).argmax(axis=1)
    assert calibrated(scores, labels)[0] == pytest.approx(6, rel=0.05)
    slope, _ = calibrated(np.tile(np.eye(2), (9, 1)), np.tile([0, 1], 9))
    assert special.expit(slope) == pytest.approx(1 - 0.5 / 20, abs=1e-3)


def test_regression_on_several_outputs_in_any_units(rng, tmp_path):
    places = rng.uniform(6, 18, (140, 2))
    rows, columns = np.indices((24, 30))
    images = 1e4 + 1e-2 * np.array([np.exp(-((rows - a) ** 2 + (columns - b) ** 2) / 8) for a, b in places])
    targets = 5 + places * [1e-6, 1e6]
    model = wk.ImageRegressor("quick").fit(images[:100], targets[:100])
    assert model.score(images[100:], targets[100:]) > 0.98
    assert model.report_.mirroring == 0
    wk.save(model, tmp_path / "model.wk")
    np.testing.assert_array_equal(wk.load(tmp_path / "model.wk").predict(images[:3]), model.predict(images[:3]))
    worst = np.abs(model.predict(images[100:]) - targets[100:])[:, 1].argmax()
    assert (
        f"target: {targets[100 + worst, 1]:.3g}"
        in plots.hardest_images(model, images[100:], targets[100:]).axes[0].get_xlabel()
    )


def test_images_of_other_sizes(model):
    larger = [
        ndimage.zoom(image, 2 + k % 3, order=1, grid_mode=True, mode="nearest")
        for k, image in enumerate(IMAGES[200:240])
    ]
    assert model.score(larger, LABELS[200:240]) > 0.85


@pytest.mark.parametrize("size", [(5, 7), (30, 41)])
def test_resampling_agrees_with_pillow(size, rng):
    image = rng.random((19, 23), np.float32)
    expected = Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR)
    assert_near(resampled(image[None, :, :, None], size)[0, :, :, 0], np.asarray(expected), 1e-5)


def test_saving_pickling_and_the_gpu_keep_the_predictions(model, tmp_path):
    expected = model.predict_proba(IMAGES[200:210])
    wk.save(model, tmp_path / "model.wk")
    for other in wk.load(tmp_path / "model.wk"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(other.set_params(effort="best").predict_proba(IMAGES[200:210]), expected)
        assert other.report_ == model.report_
    on_gpu = clone(model).set_params(device="cuda").fit(IMAGES[:200], LABELS[:200])
    assert_near(on_gpu.predict_proba(IMAGES[200:210]), expected, 1e-3)


def test_blank_images_give_the_classes_their_shares():
    model = wk.ImageClassifier("quick").fit(np.zeros((8, 3, 3)), list("aaaaaabb"))
    assert model.predict(np.zeros((1, 3, 3))).tolist() == ["a"]


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        (DIGITS.data[:9], LABELS[:9], {}, "reshape flat rows"),
        (np.zeros((9, 3, 8, 8)), LABELS[:9], {}, "move the channels"),
        (np.full((9, 8, 8), np.nan), LABELS[:9], {}, "contains NaN"),
        ([IMAGES[0], np.zeros((8, 8, 3))], [0, 1], {}, "same number of channels"),
        (IMAGES[:9], LABELS[:8], {}, "9 images, but y has the shape"),
        (IMAGES[:9], np.ones(9), {}, "only one class"),
        (IMAGES[:9], LABELS[:9], {"effort": "high"}, "effort must be one of"),
    ],
)
def test_bad_input(X, y, settings, message):
    model = wk.ImageClassifier(**settings)
    with pytest.raises(InputError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(IMAGES[:2])


def test_new_images_that_do_not_suit(model):
    with pytest.raises(InputError, match="with 1 channels, but these have 3"):
        model.predict(np.zeros((1, 8, 8, 3)))
    with pytest.warns(FitWarning, match="same units"):
        model.predict(IMAGES[:2] / 255)
    with pytest.raises(MemoryLimitError, match=r"needs [\d,]+ bytes"):
        clone(model).set_params(memory_limit="1MB").fit(IMAGES[:200], LABELS[:200])


@pytest.mark.slow
def test_a_fit_keeps_within_the_memory_limit():
    tracemalloc.start()
    model = wk.ImageClassifier("quick", memory_limit="120MB").fit(IMAGES[:1200], LABELS[:1200])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6
    assert model.score(IMAGES[1200:1400], LABELS[1200:1400]) > 0.97


def test_the_plot_shows_the_least_certain_and_the_mistaken(model):
    images, labels = IMAGES[200:230], model.predict(IMAGES[200:230])
    probabilities = model.predict_proba(images).max(axis=1)
    labels[[4, 9]] += 1
    axes = plots.hardest_images(model, images, labels, count=3).axes
    expected = [*np.argsort(probabilities)[:3], *sorted([4, 9], key=lambda row: -probabilities[row])]
    shown = [np.asarray(ax.images[0].get_array()) for ax in axes]
    assert_near(shown, images[expected] / images[expected].max(), 1e-12)
    assert axes[-1].get_xlabel().endswith(f"label: {labels[expected[-1]]}")
    doubtful = model.left_out_rows_[model.left_out_predictions_.max(axis=1).argmin()]
    ax = plots.hardest_images(model, IMAGES[:200], left_out=True, count=1).axes[0]
    assert_near(ax.images[0].get_array(), IMAGES[doubtful] / IMAGES[doubtful].max(), 1e-12)


def test_fit_info_and_predict_on_a_folder(run, tmp_path, rng):
    images, labels = stripes(40, rng)
    for k, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = tmp_path / "pictures" / ("train" if k < 30 else "test") / ("across", "down")[label]
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((230 * image).astype(np.uint8)).resize((16, 16) if k % 5 else (32, 32))
        picture.convert("RGB" if k % 7 else "L").save(folder / f"{k}.{'png' if k % 3 else 'jpg'}")
    result = run("fit", "pictures", "--effort", "quick", "--out", "model.wk", "--plot", "hardest.png", "--json")
    assert (result["model"], result["classes"], result["test_error"]) == ("ImageClassifier", ["across", "down"], 0)
    assert (tmp_path / "hardest.png").read_bytes().startswith(b"\x89PNG")
    assert run("info", "model.wk", "--json").items() <= result.items()
    rows = list(csv.DictReader(io.StringIO(run("predict", "model.wk", "pictures/test"))))
    assert [row["file"] for row in rows[:2]] == ["across/30.jpg", "across/32.png"]
    assert all(row["file"].startswith(row["prediction"]) for row in rows)
    assert float(rows[0]["probability_across"]) > 0.5
    assert "would overwrite" in run("fit", "pictures", "--plot", "pictures/test/across/32.png", status=2)
    assert run("fit", "pictures", "--kernel", "rbf", "--json")["model"] == "KernelRidgeClassifier"


def test_the_command_chooses_by_the_shape_and_the_flags(run):
    np.savez("ink.npz", x=IMAGES[:40], y=IMAGES[:40].mean(axis=(1, 2)))
    np.savez("flat.npz", x=DIGITS.data[:40], y=DIGITS.target[:40])
    assert run("fit", "ink.npz", "--plot", "errors.png", "--json")["model"] == "ImageRegressor"
    assert "--ridge selects a dense kernel" in run("fit", "ink.npz", "--ridge", 0.1, messages=True)
    assert "which --kernel does not" in run("fit", "ink.npz", "--effort", "best", "--kernel", "rbf", status=2)
    assert "--effort is for images" in run("fit", "flat.npz", "--effort", "best", status=2)


def test_a_costly_exact_kernel_states_its_time_and_the_way_out(run, monkeypatch):
    np.savez("digits.npz", x=IMAGES[:20], y=LABELS[:20])
    assert "will take" not in run("fit", "digits.npz", "--kernel", "myrtle5", messages=True)
    monkeypatch.setattr(estimate, "_PAIRS_WORTH_A_WORD", 1)
    message = run("fit", "digits.npz", "--kernel", "myrtle5", messages=True)
    assert "has 210 entries, which will take about" in message
    assert "without --kernel" in message
    assert [estimate.duration_text(seconds) for seconds in (100, 4000, 1e8)] == [
        "100 seconds",
        "67 minutes",
        "1,200 days",
    ]
