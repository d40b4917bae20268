import gzip
import json
import math
import struct
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from widekern import kernels, layers
from widekern.kernels import differences
from widekern.kernels.gradients import Wanted, tile_gradient
from widekern.kernels.parameters import hyperparameter_values, with_hyperparameters

DATA = Path(__file__).parent / "data"


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def assert_near(actual, expected, tolerance):
    """No entry is further off than `tolerance` times the largest expected entry."""
    expected = np.asarray(expected, dtype=float)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def write_idx(path, array):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


class Laplace(kernels.Kernel):
    """A kernel as a user would write it."""

    hyperparameters = ("width",)

    def __init__(self, width=1.0):
        self.width = width

    def tile(self, X, Y):
        return np.exp(-np.abs(X[:, None] - Y[None]).sum(axis=2) / self.width)

    def diag(self, X):
        return np.ones(len(X))


class Counted(Laplace):
    """Records the size of each tile, and fails once it has computed `most` entries."""

    entries: ClassVar = []
    most = math.inf

    @classmethod
    def reset(cls, most=math.inf):
        cls.entries, cls.most = [], most
        return cls()

    def tile(self, X, Y):
        if sum(self.entries) >= self.most:
            raise KeyboardInterrupt
        self.entries.append(len(X) * len(Y))
        return super().tile(X, Y)


def built(specification):
    """The layers of a reference case."""

    def argument(name, value):
        return list(map(built, value)) if name == "branches" else built(value) if name == "layers" else value

    def layer(name, keywords=None):
        return getattr(layers, name)(**{key: argument(key, value) for key, value in (keywords or {}).items()})

    return [layer(*item) for item in specification]


class Unchanged(layers.Layer):
    """The least that a user can write. It sends any network to the NumPy limits."""

    def limit(self, covariance):
        return covariance

    def finite(self, x, weights):
        return x


def check_against_differences(kernel, X, Y, rng, tolerance=1e-6):
    """Compare slopes along a random direction of X, of Y, and of all hyperparameters together."""
    weights, values = rng.standard_normal((len(X), len(Y))), hyperparameter_values(kernel)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differences, "_adaptive_slopes", None)
        gradient = tile_gradient(kernel, X, Y, weights, Wanted(inputs=True))
        assert_near(kernel.input_gradient(X, Y, weights), gradient.x, 1e-10)
    dx, dy = rng.standard_normal(X.shape), rng.standard_normal(Y.shape)
    changes = {name: value * rng.uniform(0.5, 1.5) for name, value in values.items()}

    def moved(step):
        return with_hyperparameters(kernel, {name: values[name] + step * changes[name] for name in values})

    for slope, matrix in [
        (np.vdot(gradient.x, dx), lambda step: kernel(X + step * dx, Y)),
        (np.vdot(gradient.y, dy), lambda step: kernel(X, Y + step * dy)),
        (sum(np.vdot(gradient.parameters[name], changes[name]) for name in values), lambda step: moved(step)(X, Y)),
    ]:
        terms = weights * (matrix(1e-5) - matrix(-1e-5)) / 2e-5
        assert slope == pytest.approx(terms.sum(), abs=tolerance * np.abs(terms).sum())
