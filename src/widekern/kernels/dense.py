"""Kernels of infinitely wide dense networks: short recipes over `widekern.layers`."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import duals
from widekern.kernels.layered import Layered, Recipe, WithReadOut
from widekern.layers import Activation, Coupled, Dense, Layer, LayerState, Relu, Step
from widekern.layers.activations import BY_NAME, ReluSquared
from widekern.layers.channelwise import as_activation

MAX_DEPTH = 1000


def _check_network(depth: int, weight_variance: float, bias_variance: float) -> None:
    check_integer("depth", depth, 1, MAX_DEPTH)
    check_positive("weight_variance", weight_variance)
    check_positive("bias_variance", bias_variance, zero=True)


class Stochastic(Layered):
    """Hazan and Jaakkola's (2015) kernel: each layer's weights are a Gaussian process over the layer below.

    Parameters
    ----------
    activation : {"relu", "step", "erf"}, default="relu"
        The function of each unit.
    alpha : float, default=10.0
        The inverse squared length scale of that process, whose covariance is
        (1 + 2 alpha)^(d/2) exp(-alpha |w1 - w2|^2 / 2). Infinity gives independent weights.
    depth : int, default=2
        The number of infinite layers. The paper's kernel has 2, and 1 gives its single-layer kernel.
    weight_variance : float, default=1.0
        Before each layer, the kernel K becomes weight_variance K + bias_variance, starting from x.y.
    bias_variance : float, default=0.0
        With no bias, ReLU and step kernels see only the direction and length of an input, which suits images.
        Give a positive bias for regression and tables.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Stochastic("step", depth=1)([[1.0, 0.0], [0.0, 1.0]])
    array([[0.5 , 0.25],
           [0.25, 0.5 ]])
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
        check_choice("activation", self.activation, BY_NAME)
        _check_network(self.depth, self.weight_variance, self.bias_variance)
        check_positive("alpha", self.alpha, zero=True, infinite=True)

    def _recipe(self) -> Recipe:
        dense = Dense(weight_variance=self.weight_variance, bias_variance=self.bias_variance)
        activation = BY_NAME[self.activation]
        coupled: list[Layer] = [dense, Coupled(activation, self.alpha)]
        return Recipe([*coupled * (self.depth - 1), dense, activation], averages_inputs=False)


class ArcCosine(Layered):
    """Cho and Saul's (2009) kernel, 2 E[f(w.x) f(w.y)] with f(z) = step(z) z^order.

    Parameters
    ----------
    order : {0, 1, 2}, default=1
        The power in the activation. 0 is the step and 1 is the ReLU.
    depth : int, default=1
        How many times the kernel is composed with itself.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.ArcCosine(order=0)([[1.0, 0.0], [0.0, 1.0]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    def __init__(self, order: int = 1, depth: int = 1) -> None:
        self.order = order
        self.depth = depth
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_integer("order", self.order, 0, 2)
        check_integer("depth", self.depth, 1, MAX_DEPTH)

    def _recipe(self) -> Recipe:
        block: list[Layer] = [(Step, Relu, ReluSquared)[self.order](), Dense(2.0)]
        return Recipe(block * self.depth, averages_inputs=False)


class _Perceptron(WithReadOut):
    """A dense network whose layers all have the same activation and variances."""

    hyperparameters = ("weight_variance", "bias_variance")
    _ntk: ClassVar[bool] = False

    def __init__(
        self,
        depth: int = 3,
        activation: str | Activation | Callable[[Array], Array] = "relu",
        weight_variance: float = 2.0,
        bias_variance: float = 0.1,
    ) -> None:
        self.depth = depth
        self.activation = activation
        self.weight_variance = weight_variance
        self.bias_variance = bias_variance
        self.validate_arguments()

    def validate_arguments(self) -> None:
        activation = as_activation(self.activation)
        activation.follow(LayerState(gaussian=True))
        _check_network(self.depth, self.weight_variance, self.bias_variance)
        if self._ntk and activation.family.kind == duals.STEP:
            raise InputError("the step activation has no derivative, so it has no NTK; use 'relu' or 'erf'")

    def _recipe(self) -> Recipe:
        dense = Dense(weight_variance=self.weight_variance, bias_variance=self.bias_variance)
        block: list[Layer] = [dense, as_activation(self.activation)]
        return Recipe([*block * self.depth, dense], ntk=self._ntk)

    def _tangent_kernel(self) -> NTK:
        return NTK(self.depth, self.activation, self.weight_variance, self.bias_variance)


class NNGP(_Perceptron):
    """The covariance of a random dense network whose hidden layers are infinitely wide (Lee et al. 2018).

    Parameters
    ----------
    depth : int, default=3
        The number of infinitely wide hidden layers.
    activation : str, Activation or callable, default="relu"
        An activation from `widekern.layers`, its name in lower case, or a function of each unit.
    weight_variance : float, default=2.0
        The variance of every weight, times its layer's fan-in. The kernel therefore starts from x.y / d.
    bias_variance : float, default=0.1
        The variance of every bias.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.NNGP(depth=1, weight_variance=2.0, bias_variance=0.0).diag([[1.0], [2.0]])
    array([2., 8.])
    >>> nngp, ntk = kernels.NNGP(activation="gelu").nngp_and_ntk([[1.0], [2.0]])
    """


class NTK(_Perceptron):
    """The neural tangent kernel of the network that `NNGP` describes (Jacot et al. 2018).

    Regression with it gives the mean of an infinite ensemble of such networks trained by gradient descent.
    A Gaussian process with this kernel has that mean, but not the ensemble's variance.

    Parameters
    ----------
    depth : int, default=3
        The number of infinitely wide hidden layers.
    activation : str, Activation or callable, default="relu"
        An activation from `widekern.layers`, its name in lower case, or a function of each unit. The step has no NTK.
    weight_variance : float, default=2.0
        The variance of every weight, times its layer's fan-in. The kernel therefore starts from x.y / d.
    bias_variance : float, default=0.1
        The variance of every bias.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.NTK(depth=1, weight_variance=2.0, bias_variance=0.0).diag([[1.0], [2.0]])
    array([ 4., 16.])
    """

    _ntk = True
