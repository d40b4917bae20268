"""Kernels of infinitely wide dense networks: short recipes over `widekern.layers`."""

import warnings
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import dense, dense_adjoint
from widekern.compute.jets import Jet
from widekern.gram.gpu import gpu_tiles
from widekern.gram.jobs import TileMaker
from widekern.kernels.base import BuiltIn
from widekern.kernels.gradients import Gradient, Wanted, tile_gradient
from widekern.kernels.parameters import Guess, hyperparameter_values, with_hyperparameters
from widekern.kernels.rows import flat
from widekern.layers.activations import BY_NAME, Coupled, Relu, ReluSquared, Step
from widekern.layers.trace import Trace, Traceable
from widekern.layers.weights import Affine, Dense

MAX_DEPTH = 1000
_NORM = "squared norm"
_USUAL_SIZE = 1e-3, 300.0
_NO_BIAS = 1e-30
_RESCALINGS = 2.0 ** np.array(sorted(range(-40, 41), key=abs))  # nearest first, so that a tie changes least


class DenseNetwork(BuiltIn):
    """A kernel that the dense engine computes from a list of layers."""

    is_network_limit = True
    _ntk = False
    _averages_inputs: ClassVar[bool] = False
    """Whether the network starts from x.y / d rather than from x.y."""

    @abstractmethod
    def _layers(self, values: dict[str, Jet]) -> list[Traceable]:
        """The architecture, given the hyperparameters."""

    def _trace(self, *sets: Array, derivatives: bool = False) -> Trace:
        """Follow the rows of all the sets, one after another, through the layers."""
        norms = Jet(np.concatenate([dense.squared_norms(rows) for rows in sets]), {_NORM: 1.0} if derivatives else {})
        values = {
            name: Jet(value, {name: 1.0} if derivatives else {}) for name, value in hyperparameter_values(self).items()
        }
        input_scale = 1 / sets[0].shape[1] if self._averages_inputs else 1.0
        return Trace(norms, input_scale, self._layers(values), ntk=self._ntk)

    def fill_tile(self, X: Array, Y: Array, out: Array, nngp: Array | None = None) -> None:
        """With `nngp`, an NTK also writes the NNGP that it passes through."""
        dense.fill(out, *self._operands(X, Y), ntk=self._ntk, nngp=nngp)

    def _operands(self, X: Array, Y: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The stage table, both sets as vectors, and their factors."""
        X, Y = flat(X), flat(Y)
        trace = self._trace(X, Y)
        fx, fy = np.split(trace.factors(), [len(X)], axis=2)
        return trace.stages(), X, Y, fx, fy

    def unchecked_diag(self, X: Array) -> Array:
        return self._trace(flat(X)).diagonal()

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        rows, columns = flat(X), flat(Y)
        trace = self._trace(rows, columns, derivatives=True)
        fx, fy = np.split(trace.factors(), [len(X)], axis=2)
        adjoint = dense_adjoint.adjoint(weights, trace.stages(), rows, columns, fx, fy, ntk=self._ntk)
        by_factors = np.concatenate([adjoint.x_factors, adjoint.y_factors], axis=2)
        gradient = Gradient({name: trace.pull_back(by_factors, name).sum() for name in self.hyperparameters})
        if getattr(self, "bias_variance", None) == 0:  # the engine carries its square root, which has no slope at 0
            nudged = with_hyperparameters(
                self, {"bias_variance": _NO_BIAS * max(dense.squared_norms(rows).max(), _NO_BIAS)}
            )
            gradient.parameters["bias_variance"] = tile_gradient(
                nudged, X, Y, weights, Wanted(frozenset({"bias_variance"}))
            ).parameters["bias_variance"]
        if wanted.inputs:
            by_x_norms, by_y_norms = np.split(2 * trace.pull_back(by_factors, _NORM)[:, None], [len(X)])
            gradient.x = (adjoint.products @ columns + by_x_norms * rows).reshape(X.shape)
            gradient.y = (adjoint.products.T @ rows + by_y_norms * columns).reshape(Y.shape)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        """The given values, with the bias in the units of X; and the weights that give the kernel its size."""
        values = hyperparameter_values(self)
        if not values:
            return {}
        squares = dense.squared_norms(flat(X)).mean() / X[0].size
        norms = squares * (1 if self._averages_inputs else X[0].size)
        if 0 < norms < _USUAL_SIZE[0] or squares > _USUAL_SIZE[1]:
            warnings.warn(
                f"{type(self).__name__}'s inputs have a mean square of {squares:.3g}, but one weight variance serves "
                "all its layers, so it needs inputs of size near 1. Standardise them, or fit 1.0 * Scaled(kernel).",
                RuntimeWarning,
                stacklevel=2,
            )
        values["bias_variance"] = values["bias_variance"] * (norms or 1.0)
        if variance is not None:
            sample, variances = X[:: max(len(X) // 50, 1)], ("weight_variance", "bias_variance")
            candidates = [values | {name: factor * values[name] for name in variances} for factor in _RESCALINGS]
            with np.errstate(all="ignore"):
                misses = [
                    abs(np.log(with_hyperparameters(self, trial).unchecked_diag(sample).mean() / variance))
                    for trial in candidates
                ]
            values = candidates[int(np.argmin(np.round(np.nan_to_num(misses, nan=np.inf), 1)))]
        return {name: Guess(value) for name, value in values.items()}


@gpu_tiles.register
def _dense_on_gpu(kernel: DenseNetwork, X: Array, Y: Array) -> TileMaker:
    from widekern.kernels import fused

    return fused.dense_network(*kernel._operands(X, Y), ntk=kernel._ntk)


def _check_network(activation: str, depth: int, weight_variance: float, bias_variance: float) -> None:
    check_choice("activation", activation, BY_NAME)
    check_integer("depth", depth, 1, MAX_DEPTH)
    check_positive("weight_variance", weight_variance)
    check_positive("bias_variance", bias_variance, zero=True)


class Stochastic(DenseNetwork):
    """Hazan and Jaakkola's (2015) kernel: each layer's weights are a Gaussian process over the layer below.

    Parameters
    ----------
    activation : "relu", "step" or "erf"
    alpha : the inverse squared length scale of that process, whose covariance is
        (1 + 2 alpha)^(d/2) exp(-alpha |w1 - w2|^2 / 2). Infinity gives independent weights.
    depth : the number of infinite layers. The paper's kernel has 2; 1 is its single-layer kernel.
    weight_variance, bias_variance : before each layer, the kernel K becomes weight_variance K +
        bias_variance, starting from x.y. With no bias, ReLU and step kernels see only the direction and
        length of an input, which suits images; give a positive bias for regression and tables.
    """

    hyperparameters = ("alpha", "weight_variance", "bias_variance")

    def __init__(
        self,
        activation: str = "relu",
        alpha: float = 10.0,
        depth: int = 2,
        weight_variance: float = 1.0,
        bias_variance: float = 0.0,
    ) -> None:
        self.activation = activation
        self.alpha = alpha
        self.depth = depth
        self.weight_variance = weight_variance
        self.bias_variance = bias_variance
        self.validate_arguments()

    def validate_arguments(self) -> None:
        _check_network(self.activation, self.depth, self.weight_variance, self.bias_variance)
        check_positive("alpha", self.alpha, zero=True, infinite=True)

    def _layers(self, values: dict[str, Jet]) -> list[Traceable]:
        affine, activation = (
            Affine(values["weight_variance"], values["bias_variance"]),
            BY_NAME[self.activation],
        )
        coupled: list[Traceable] = [affine, Coupled(activation, values["alpha"])]
        return [*coupled * (self.depth - 1), affine, activation]


class ArcCosine(DenseNetwork):
    """Cho and Saul's (2009) kernel, 2 E[f(w.x) f(w.y)] with f(z) = step(z) z^order, applied `depth` times."""

    def __init__(self, order: int = 1, depth: int = 1) -> None:
        self.order = order
        self.depth = depth
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_integer("order", self.order, 0, 2)
        check_integer("depth", self.depth, 1, MAX_DEPTH)

    def _layers(self, values: dict[str, Jet]) -> list[Traceable]:
        block: list[Traceable] = [(Step, Relu, ReluSquared)[self.order](), Dense(2.0)]
        return block * self.depth


class _Perceptron(DenseNetwork):
    hyperparameters = ("weight_variance", "bias_variance")
    _averages_inputs = True

    def __init__(
        self,
        depth: int = 3,
        activation: str = "relu",
        weight_variance: float = 2.0,
        bias_variance: float = 0.1,
    ) -> None:
        self.depth = depth
        self.activation = activation
        self.weight_variance = weight_variance
        self.bias_variance = bias_variance
        self.validate_arguments()

    def validate_arguments(self) -> None:
        _check_network(self.activation, self.depth, self.weight_variance, self.bias_variance)
        if self._ntk and self.activation == "step":
            raise InputError("the step activation has no derivative, so it has no NTK; use 'relu' or 'erf'")

    def _layers(self, values: dict[str, Jet]) -> list[Traceable]:
        affine = Affine(values["weight_variance"], values["bias_variance"])
        block: list[Traceable] = [affine, BY_NAME[self.activation]]
        return [*block * self.depth, affine]


class NNGP(_Perceptron):
    """The covariance of a random network with `depth` infinitely wide hidden layers (Lee et al. 2018).

    Weights have variance weight_variance / fan-in, so the kernel starts from x.y / d. `activation` is
    "relu", "step" or "erf".
    """


class NTK(_Perceptron):
    """The neural tangent kernel of the network that `NNGP` describes (Jacot et al. 2018).

    Regression with it gives the mean of an infinite ensemble of such networks trained by gradient descent.
    A Gaussian process with this kernel has that mean, but not the ensemble's variance.
    """

    _ntk = True
