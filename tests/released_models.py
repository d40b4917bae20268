"""Small models of every kind, and what a program can observe of them.

`tools/pin_release.py` fits and saves these with a released widekern, and `test_released_models.py` checks that the
present code observes the same in the saved files. So this module may use only what the oldest pinned release offers,
and its data and recipes must not change.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import widekern as wk
from widekern import kernels as K
from widekern import layers as L

random = np.random.RandomState(0)  # NumPy promises that this generator's stream never changes.
X, X_NEW = random.uniform(0.1, 0.9, (24, 2)), random.uniform(0.1, 0.9, (4, 2))
Y = 3 + 2 * np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * random.standard_normal(24)
OUTPUTS = np.column_stack([Y, 10 * X[:, 1] - Y])
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, np.quantile(Y, [0.33, 0.67]))]
BINARY = (X[:, 0] > X[:, 1]).astype(int)
WIDE, WIDE_NEW = random.standard_normal((24, 34)), random.standard_normal((4, 34))
IMAGES, IMAGES_NEW = random.standard_normal((24, 4, 4, 2)), random.standard_normal((4, 4, 4, 2))
SHIFTS = 0.05 * random.standard_normal((24, 2))
GRID = np.linspace(0.05, 0.95, 8)
OPERATOR = random.uniform(size=(24, 2, 8)) ** 4
FUNCTIONS = np.array([5 * GRID * (1 - GRID) ** 3, 2 * (1 - GRID) ** 5])
MEASURED = np.einsum("dfg,fg->d", OPERATOR, FUNCTIONS) + 0.01 * random.standard_normal(24)
SUM_RULE = np.broadcast_to(GRID / 8, (1, 2, 8))

NAMES = ["a", "é"]
TABLE = {
    "x": X[:, 0],
    "size": np.exp(5 * X[:, 1]),
    "gaps": [f"{value:.2f}".replace(".", ",") if row % 5 else "none" for row, value in enumerate(WIDE[:, 0])],
    "site": [["North", "south", "East"][row % 3] for row in range(24)],
    "code": np.arange(24) % 2,
    "day": [f"{1 + row:02}/{1 + row * 5 % 12:02}/{2019 + row // 6}" for row in range(24)],
    "id": np.arange(24),
    "y": Y,
}
TABLE_OPTIONS = {
    "ignore": ["id"],
    "log": ["size"],
    "categorical": ["code"],
    "missing": ["none"],
    "decimal": ",",
    "date_format": "%d/%m/%Y",
}
PLAIN_TABLE = {"a": X[:, 0], "b": X[:, 1], "y": Y}
TABLE_NEW = {name: column[:6] for name, column in (TABLE | {"x": 1 - X[:, 0]}).items() if name != "y"}
PLAIN_NEW = {"a": X_NEW[:, 0], "b": X_NEW[:, 1]}

ATTRIBUTES = """
    X_train_ chi2_per_point_ classes_ dual_coef_ feature_names_in_ history_ hyperparameters_ intercept_
    log_marginal_likelihood_ log_prior_ mistake_bound_ mistakes_ n_dropped_ n_examples_ n_features_in_ n_iter_ n_rows_
    noise_variance_ penalty_ prior_mean_ priors_ radius_ report_ ridge_ sharpness_ support_ systematic_shifts_
    systematic_shifts_std_ task_ training_loss_ y_mean_ y_scale_
""".split()  # noqa: SIM905


class OwnKernel(K.Kernel):
    """A kernel as a user of the release would write it."""

    hyperparameters = ("width",)

    def __init__(self, width=1.0):
        self.width = width

    def tile(self, X, Y):
        return np.exp(-cdist(X, Y, "cityblock") / self.width)

    def diag(self, X):
        return np.ones(len(X))


def own_mean(X):
    return 3 + X[:, 1]


@dataclass
class Case:
    """How to make one model, and where to ask it for predictions."""

    make: Callable[[], Any]
    new: Any = field(default_factory=lambda: X_NEW)
    code: dict[str, Any] = field(default_factory=dict)
    """What `wk.load` must be given, as a file cannot hold it."""
    determined: bool = False
    """Whether the call leaves nothing to a search or a default, so that fitting again must give the same model."""
    slow: bool = False

    def build(self):
        with warnings.catch_warnings(action="ignore"):
            return self.make()


def gp(kernel=None, **options):
    """Return a regressor that keeps the hyperparameters that it is given."""
    return wk.GPRegressor(kernel or 1.5 * K.Matern([0.4, 0.8]), 0.02, optimize=False, **options)


def dense_network(kind="nngp"):
    return K.Network([L.Dense(2.0, 0.1), L.Relu(), L.Dense(1.5, 0.2), L.Erf(), L.Dense(2.0, 0.1)], kind)


def image_network(kind="nngp"):
    block = L.Residual([L.Relu(), L.Conv(3, 2.0, 0.1, stride=2)], shortcut=[L.Conv(1, stride=2)])
    start = [L.Conv(3, 1.5, 0.1, padding="circular"), block, L.LayerNorm(), L.Gelu()]
    return K.Network([*start, L.AvgPool(2, 1, "same"), L.GlobalAvgPool(), L.Dense()], kind)


def activations_network():
    activations = [L.Abs(), L.Sin(), L.Tanh(), L.LeakyRelu(0.2), L.Coupled("erf", 3.0), L.Step()]
    return K.Network([L.Dense(2.0, 0.1), *(layer for item in activations for layer in (item, L.Dense(1.5, 0.05)))])


def own_activation_network():
    return K.Network([L.Dense(2.0), np.arctan, L.Dense()])


def solver_cases(solver):
    """Return the ridge and Gaussian process models under one solver."""
    options = {"solver": solver, "n_landmarks": 10} if solver == "low-rank" else {"solver": solver}
    kernel = K.NNGP(2)
    recipes = {
        "ridge": lambda: wk.KernelRidgeRegressor(kernel, 0.01, center_y=True, **options).fit(X, OUTPUTS),
        "ridge-classifier": lambda: wk.KernelRidgeClassifier(kernel, 0.01, **options).fit(X, LABELS),
        "gp": lambda: gp(**options).fit(X, Y),
        "gp-outputs": lambda: gp(mean=1.0, **options).fit(X, OUTPUTS),
        "gp-errors": lambda: gp(**options).fit(X, Y, y_std=0.1 + X[:, 0] / 10),
        "gp-classifier": lambda: wk.GPClassifier(4.0 * K.RBF(0.4), 0.01, 0.1, optimize=False, **options).fit(X, LABELS),
    }
    return {f"{name}-{solver}": Case(make, determined=solver != "low-rank") for name, make in recipes.items()}


def table_cases(learner):
    """Return a table's model under one learner, for each task that the learner has."""
    classes = TABLE | {"y": LABELS}
    cases = {
        f"table-{learner}-classes": Case(
            lambda: wk.TableModel("y", model=learner, **TABLE_OPTIONS).fit(classes), TABLE_NEW
        )
    }
    if learner in ("gp", "ridge"):
        cases[f"table-{learner}"] = Case(
            lambda: wk.TableModel("y", model=learner, **TABLE_OPTIONS).fit(TABLE), TABLE_NEW
        )
    return cases


def flavours():
    kernels = [K.Envelope(1.0 * K.RBF(0.5), a=0.5, b=3.0), K.Envelope(2.0 * K.Matern(0.5), b=4.0)]
    constraints = (SUM_RULE, np.sum(SUM_RULE * FUNCTIONS))
    model = wk.GPRegressor(kernels, optimize=False)
    return model.fit_linear(GRID, MEASURED, OPERATOR, covariance=1e-4 * (np.eye(24) + 0.2), constraints=constraints)


def with_priors():
    priors = {
        "kernel__k1__value": stats.lognorm(1.0),
        "kernel__k2__length_scale": (0.05, 5.0),
        "noise_variance": stats.lognorm(1.0, scale=0.01),
    }
    return wk.GPRegressor(1.0 * K.RBF(0.5), 0.01, priors=priors).fit(X, Y)


def with_named_columns():
    steps = MinMaxScaler(), StandardScaler(), Normalizer(), wk.InputScaler(), wk.KernelRidgeRegressor(K.RBF(), 0.1)
    return make_pipeline(*steps).fit(pd.DataFrame(X, columns=NAMES), Y)


def with_skipped_step():
    steps = [("skipped", None), ("ridge", wk.KernelRidgeRegressor(K.RBF(), 0.1))]
    return Pipeline(steps).fit(pd.DataFrame(X, columns=NAMES), Y)


def with_errors():
    table = PLAIN_TABLE | {"stat": np.full(24, 0.1), "shift": SHIFTS[:, 0], "scale": 0.02 * Y}
    return wk.TableModel("y", error="stat", additive=["shift"], multiplicative=["scale"]).fit(table)


BARE_KERNELS = {
    "dense": lambda: K.NNGP(2, "erf") + K.NTK(2) * K.ArcCosine(2) + K.Stochastic("step", np.inf, 3, 1.5, 0.1),
    "classic": lambda: 2.0 * K.RBF([1.0, 2.0]) + K.Matern(0.5, 1.5) * K.Periodic(0.7) + K.Polynomial(3) + K.Brownian(),
    "wrappers": lambda: (
        K.Envelope(K.Warped(K.Scaled(K.NNGP(), [1.0, 3.0]), "log", [1]), 0.5, 2.0) + K.Columns(K.RBF(), [0])
    ),
    "sampled": lambda: K.Bochner(n_samples=64) + K.RandomLayer(n_samples=64) + K.MonteCarlo(K.RBF(), n_samples=64),
    "hermite": lambda: K.Hermite((0.5, 0.3, 0.2), 0.1),
    "dense-network": dense_network,
    "dense-network-ntk": lambda: dense_network("ntk"),
    "activations": activations_network,
}
IMAGE_KERNELS = {
    "image-network": image_network,
    "image-network-ntk": lambda: image_network("ntk"),
    "conv-stochastic": lambda: K.conv_stochastic(size=3),
    "flattened": lambda: K.Network([L.Conv((2, 3), padding="valid"), L.Relu(), L.Flatten(), L.Dense()]),
}
PRECOMPUTED, PRECOMPUTED_NEW = np.exp(-cdist(X, X)), np.exp(-cdist(X_NEW, X))

CASES = {
    **solver_cases("cholesky"),
    **solver_cases("iterative"),
    **solver_cases("low-rank"),
    "ridge-default": Case(lambda: wk.KernelRidgeRegressor().fit(X, Y)),
    "ridge-no-intercept": Case(lambda: wk.KernelRidgeRegressor(K.RBF(), 0.1).fit(X, Y), determined=True),
    "ridge-float32": Case(lambda: wk.KernelRidgeRegressor(K.RBF(), 0.1, dtype="float32").fit(X, Y)),
    "ridge-classifier-binary": Case(lambda: wk.KernelRidgeClassifier().fit(X, BINARY)),
    "ridge-images": Case(
        lambda: wk.KernelRidgeClassifier(image_network(), 0.01).fit(IMAGES, LABELS), IMAGES_NEW, determined=True
    ),
    "ridge-precomputed": Case(
        lambda: wk.KernelRidgeRegressor("precomputed", 0.1).fit(PRECOMPUTED, Y), PRECOMPUTED_NEW, determined=True
    ),
    "ridge-own-kernel": Case(
        lambda: wk.KernelRidgeRegressor(OwnKernel(2.0), 0.1).fit(X, Y), code={"kernel": OwnKernel()}, determined=True
    ),
    "ridge-own-activation": Case(
        lambda: wk.KernelRidgeRegressor(own_activation_network(), 0.1).fit(X, Y),
        code={"kernel": own_activation_network()},
        determined=True,
    ),
    "logistic": Case(lambda: wk.KernelLogisticClassifier(K.RBF(0.5), 10.0).fit(X, LABELS)),
    "logistic-coordinate-ascent": Case(
        lambda: wk.KernelLogisticClassifier(solver="coordinate-ascent", class_weight={0: 2.0, 1: 1.0}).fit(X, BINARY)
    ),
    "logistic-early-stopping": Case(lambda: wk.KernelLogisticClassifier(early_stopping=True).fit(X, BINARY)),
    "passive-aggressive": Case(lambda: wk.PassiveAggressiveClassifier(K.RBF(0.1)).fit(X, LABELS)),
    "passive-aggressive-partial": Case(
        lambda: wk.PassiveAggressiveClassifier(K.RBF(0.3), 1.0, average=True).partial_fit(X, BINARY, classes=[0, 1]),
        determined=True,
    ),
    "gp-default": Case(lambda: wk.GPRegressor().fit(X, Y)),
    "gp-default-wide": Case(lambda: wk.GPRegressor().fit(WIDE, WIDE[:, 0] + WIDE[:, 1]), WIDE_NEW),
    "gp-fixed": Case(lambda: wk.GPRegressor(None, 0.02, fixed=["noise_variance"], search_rows=16).fit(X, Y)),
    "gp-priors": Case(with_priors),
    "gp-unnormalised": Case(lambda: gp(normalize_y=False).fit(X, Y), determined=True),
    "gp-systematics": Case(lambda: gp().fit(X, Y, 0.1, SHIFTS, np.full((24, 1), 0.03)), determined=True),
    "gp-operator": Case(
        lambda: gp(1.0 * K.RBF(0.4)).fit_linear(GRID, MEASURED, OPERATOR[:, 0], y_std=0.1),
        X_NEW[:, :1],
        determined=True,
    ),
    "gp-shared-functions": Case(
        lambda: gp(1.0 * K.RBF(0.4)).fit_linear(GRID, MEASURED, OPERATOR, y_std=0.1), X_NEW[:, :1], determined=True
    ),
    "gp-flavours": Case(flavours, X_NEW[:, :1], determined=True),
    "gp-mean-function": Case(lambda: gp(mean=own_mean).fit(X, Y), code={"mean": own_mean}, determined=True),
    "gp-mean-function-low-rank": Case(
        lambda: gp(mean=own_mean, solver="low-rank", n_landmarks=10).fit(X, Y), code={"mean": own_mean}
    ),
    "gp-precomputed": Case(lambda: gp("precomputed").fit(PRECOMPUTED, Y), PRECOMPUTED_NEW, determined=True),
    "gp-network": Case(lambda: wk.GPRegressor(1.0 * K.Scaled(dense_network())).fit(X, Y)),
    "gp-images": Case(lambda: gp(image_network()).fit(IMAGES, Y), IMAGES_NEW, determined=True),
    "gp-own-kernel": Case(lambda: wk.GPRegressor(1.0 * OwnKernel()).fit(X, Y), code={"kernel": 1.0 * OwnKernel()}),
    "gp-classifier-default": Case(lambda: wk.GPClassifier().fit(X, BINARY)),
    "gp-classifier-precomputed": Case(lambda: wk.GPClassifier("precomputed").fit(PRECOMPUTED, LABELS), PRECOMPUTED_NEW),
    **table_cases("gp"),
    **table_cases("ridge"),
    **table_cases("logistic"),
    **table_cases("passive-aggressive"),
    "table-errors": Case(with_errors, PLAIN_NEW),
    "table-own-kernel": Case(
        lambda: wk.TableModel("y", kernel=OwnKernel()).fit(PLAIN_TABLE), PLAIN_NEW, code={"kernel": OwnKernel()}
    ),
    "table-own-activation": Case(
        lambda: wk.TableModel("y", kernel=own_activation_network()).fit(PLAIN_TABLE),
        PLAIN_NEW,
        code={"kernel": own_activation_network()},
        slow=True,
    ),
    "pipeline-skipped-step": Case(with_skipped_step, determined=True),
    "table-log-target": Case(lambda: wk.TableModel("y", log=["y"], kernel=K.RBF()).fit(PLAIN_TABLE), PLAIN_NEW),
    "table-low-rank": Case(
        lambda: wk.TableModel("y", settings={"solver": "low-rank", "n_landmarks": 10}).fit(PLAIN_TABLE), PLAIN_NEW
    ),
    "table-numbered-classes": Case(lambda: wk.TableModel("y").fit(PLAIN_TABLE | {"y": BINARY}), PLAIN_NEW),
    "table-numeric-missing": Case(
        lambda: wk.TableModel("y", missing=[-999]).fit(PLAIN_TABLE | {"a": np.where(BINARY, X[:, 0], -999)}), PLAIN_NEW
    ),
    "table-numbered-columns": Case(
        lambda: wk.TableModel(3, ignore=[2]).fit({0: X[:, 0], 1: X[:, 1], 2: BINARY, 3: Y}),
        {0: X_NEW[:, 0], 1: X_NEW[:, 1]},
    ),
    "random-features": Case(lambda: wk.RandomFeatures(n_components=8, random_state=0).fit(X)),
    "random-features-ntk": Case(lambda: wk.RandomFeatures(K.NTK(2), 8, "orthogonal", 0).fit(X)),
    **{
        f"scaler-{method}": Case(lambda method=method: wk.InputScaler(method, 2.0).fit(X), determined=True)
        for method in ("standard", "unit", "global", "max")
    },
    "zca": Case(lambda: wk.ZCA(0.1).fit(IMAGES), IMAGES_NEW[:1], determined=True),
    "pipeline": Case(with_named_columns, determined=True),
    **{f"kernel-{name}": Case(make, determined=True) for name, make in BARE_KERNELS.items()},
    **{f"kernel-{name}": Case(make, IMAGES_NEW, determined=True) for name, make in IMAGE_KERNELS.items()},
}


def predictions(model, new):
    """Return by name what a model or kernel computes for new inputs."""
    if isinstance(model, K.Kernel):
        return {"matrix": model(new), "diagonal": model.diag(new)}
    if isinstance(model, Pipeline):
        return {"predict": model.predict(pd.DataFrame(new, columns=NAMES))}
    methods = ["transform", "predict"]
    if is_classifier(model):
        methods += ["decision_function", "predict_proba"]
    results = {name: getattr(model, name)(new) for name in methods if hasattr(model, name)}
    if isinstance(model, wk.TableModel):
        if model.task_ == "regression":
            results["std"] = model.predict(new, return_std=True)[1]
        elif model.model in ("auto", "gp", "logistic"):
            results["predict_proba"] = model.predict_proba(new)
    if getattr(model, "kernel", None) == "precomputed":  # A file does not keep the matrix that the rest would need.
        return results
    if isinstance(model, wk.GPRegressor):
        results["std"] = model.predict(new, return_std=True)[1]
        results["std_with_noise"] = model.predict(new, return_std=True, include_noise=True)[1]
        results["covariance"] = model.predict(new, return_cov=True)[1]
    if isinstance(model, wk.GPRegressor | wk.GPClassifier) and model.report_.solver == "cholesky":
        results["likelihood"] = model.log_marginal_likelihood()
        if isinstance(model, wk.GPRegressor):
            results["leave_one_out_mean"], results["leave_one_out_std"] = model.leave_one_out()
    return results


def observations(model, new):
    """Return the predictions and the documented fitted attributes."""
    attributes = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if isinstance(model, wk.TableModel):
        attributes["columns_"] = [column.name for column in model.columns_]
        attributes["model_"] = model.model_.predict(model.transform(new))
    return predictions(model, new) | attributes
