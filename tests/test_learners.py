"""The passive-aggressive and logistic learners, and the stability bound."""

import io

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import widekern as wk
from helpers import DATA, assert_near
from widekern import InputError, analysis, kernels, plots

LINEAR = kernels.Polynomial(1, 0.0)
DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = DIGITS / np.linalg.norm(DIGITS, axis=1, keepdims=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([wk.KernelLogisticClassifier(), wk.PassiveAggressiveClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["coordinate-ascent", "exponentiated-gradient"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_linear_kernel_matches_scikit_learn(solver, classes, weighted, rng):
    X = rng.standard_normal((120, 4))
    y = (X[:, :classes] + rng.gumbel(size=(120, classes))).argmax(axis=1)
    X[:20], y[:20] = X[20:40], y[20:40]
    settings, weights = (
        {"C": 0.7, "class_weight": {0: 3.0} if weighted else None},
        rng.integers(0, 3, 120) if weighted else None,
    )
    ours = wk.KernelLogisticClassifier(LINEAR, solver=solver, tol=1e-13, **settings).fit(X, y, weights)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-12, solver="newton-cg", **settings).fit(X, y, weights)
    assert_near(ours.predict_proba(X), theirs.predict_proba(X), 1e-5)
    assert_near(ours.decision_function(X), theirs.decision_function(X), 1e-5)


@pytest.mark.parametrize("solver", ["coordinate-ascent", "exponentiated-gradient"])
@pytest.mark.parametrize("limit", [None, "4MB"])
def test_the_duality_gap_certifies_the_objective(solver, limit):
    X, y, kernel = DIGITS[:900], LABELS[:900], kernels.ArcCosine()
    model = wk.KernelLogisticClassifier(kernel, 20.0, solver, tol=1e-3, memory_limit=limit).fit(X, y)
    best = wk.KernelLogisticClassifier(kernel, 20.0, tol=1e-9).fit(X, y).history_["primal"][-1]
    curve, A = model.history_, model.dual_coef_
    primal = log_loss(y, model.predict_proba(X)) + model.penalty_ / 2 * np.sum(A * (kernel(model.X_train_) @ A))
    assert curve["primal"][-1] == pytest.approx(primal, rel=1e-8)
    assert np.all(np.diff(curve["dual"]) > 0)
    assert curve["dual"][-1] < best < primal < best + model.report_.residual <= best + 1e-3


def test_a_fit_that_stops_short_says_how_far():
    with pytest.warns(ConvergenceWarning, match=r"duality gap is \d"):
        assert not wk.KernelLogisticClassifier(C=100, max_iter=1).fit(DIGITS[:200], LABELS[:200]).report_.converged
    with pytest.warns(ConvergenceWarning, match="still misclassifies 50.000%"):
        assert wk.PassiveAggressiveClassifier().fit([[1.0], [1.0]], [0, 1]).mistake_bound_ == np.inf


def test_early_stopping_keeps_the_best_pass(rng):
    X, y = rng.standard_normal((300, 5)), rng.integers(0, 2, 300)
    model = wk.KernelLogisticClassifier(C=1e4, early_stopping=True, n_iter_no_change=3).fit(X, y)
    best = model.history_["validation_loss"].argmin()
    assert model.n_iter_ == best + 4
    assert (model.n_examples_, model.report_.residual) == (270, model.history_["gap"][best])


@pytest.mark.parametrize("C", [np.inf, 0.05])
def test_partial_fit_is_the_textbook_learner(C, rng):
    X, y = rng.standard_normal((200, 3)), rng.integers(0, 3, 200)
    X += 3 * np.eye(3)[y]
    W, states, mistakes, changed = np.zeros((3, 3)), [], 0, []
    for i, (x, label) in enumerate(zip(X, y, strict=True)):
        wrong = np.where(np.arange(3) == label, -np.inf, W @ x).argmax()
        margin = (W[label] - W[wrong]) @ x
        step = min(max(1 - margin, 0) / (2 * x @ x), C)
        W = W + step * np.outer(np.eye(3)[label] - np.eye(3)[wrong], x)
        mistakes, changed, states = mistakes + (margin <= 0), changed + [i] * int(step > 0), [*states, W]
    for average, expected in (False, W), (True, np.mean(states[49::50], axis=0)):
        model = wk.PassiveAggressiveClassifier(LINEAR, C, average=average)
        for part in np.split(np.arange(200), 4):
            model.partial_fit(X[part], y[part], classes=[0, 1, 2])
        assert_near(model.decision_function(X), X @ expected.T, 1e-12)
        assert (model.mistakes_, list(model.support_)) == (mistakes, changed)
        np.testing.assert_array_equal(model.X_train_, X[changed])
    with pytest.raises(InputError, match="one of the classes"):
        model.partial_fit(X[:1], [7])
    assert model.mistakes_ == mistakes


@pytest.mark.parametrize("limit", [None, pytest.param("6MB", marks=pytest.mark.slow)])
def test_the_mistake_bound_holds_on_separable_data(limit):
    model = wk.PassiveAggressiveClassifier(kernels.Stochastic(), average=False, memory_limit=limit).fit(DIGITS, LABELS)
    assert model.score(DIGITS, LABELS) == 1
    assert 0 < model.mistakes_ <= model.mistake_bound_ < np.inf
    assert len(model.X_train_) < len(DIGITS)
    np.testing.assert_array_equal(model.X_train_, DIGITS[model.support_])


def test_the_mistake_bound_for_a_planted_separator(rng):
    X, planted = rng.standard_normal((3000, 5)), rng.standard_normal((3, 5))
    ranked = np.sort(X @ planted.T, axis=1)
    X = X[ranked[:, -1] - ranked[:, -2] >= 1]
    model = wk.PassiveAggressiveClassifier(LINEAR).fit(X, (X @ planted.T).argmax(axis=1))
    assert 0 < model.mistakes_ <= 2 * np.max(np.sum(X**2, axis=1)) * np.sum(planted**2)


@pytest.mark.parametrize(
    "learner", [wk.KernelLogisticClassifier(class_weight={1: 2.0}, tol=1e-12), wk.PassiveAggressiveClassifier()]
)
def test_precomputed_and_saved(learner, tmp_path):
    X, y, kernel = DIGITS[:100], LABELS[:100], kernels.ArcCosine()
    expected = learner.set_params(kernel=kernel).fit(X, y).decision_function(DIGITS[100:120])
    wk.save(learner.set_params(kernel="precomputed").fit(kernel(X), y), tmp_path / "model.wk")
    loaded = wk.load(tmp_path / "model.wk")
    assert loaded.get_params() == learner.get_params()
    assert_near(loaded.decision_function(kernel(DIGITS[100:120], X)), expected, 1e-5)


def _format_1_models():
    X, y = np.linspace(-1, 1, 12)[:, None], np.arange(12) // 4
    logistic = wk.KernelLogisticClassifier(
        kernels.Bochner(n_samples=16) + kernels.Hermite(bias_variance=1.0), tol=1e-12
    )
    return X, {
        "logistic": logistic.fit(X, y),
        "passive-aggressive": wk.PassiveAggressiveClassifier(kernels.RBF(0.3)).fit(X, y),
    }


def test_format_1_still_loads():
    X, models = _format_1_models()
    for name, model in models.items():
        assert_near(wk.load(DATA / f"format-1-{name}.wk").decision_function(X), model.decision_function(X), 1e-5)


def test_the_stability_bound_holds_on_average():
    X, y = make_blobs(5200, centers=3, cluster_std=5.0, random_state=0)
    reports = []
    for part in np.split(np.arange(1200), 30):
        model = wk.KernelLogisticClassifier(kernels.RBF(4.0), C=0.2).fit(X[part], y[part])
        reports.append(report := analysis.stability(model, X[1200:], y[1200:]))
    losses = (log_loss(y[rows], model.predict_proba(X[rows])) for rows in (slice(1200, None), part))
    assert report.gap == pytest.approx(np.subtract(*losses))
    assert (report.bound, report.vacuous, report.m, report.penalty) == pytest.approx((0.8, False, 40, 1 / 8))
    assert 0 < np.mean([report.gap for report in reports]) < report.bound
    reports.append(analysis.stability(model.set_params(C=10).fit(X[:100], y[:100]), X[1200:], y[1200:]))
    assert reports[-1].vacuous
    figure = plots.stability(reports)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.axes[0].lines[1].get_ydata() == pytest.approx([40])
