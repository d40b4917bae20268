"""The kernels of any architecture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from widekern._checks import check_choice
from widekern._types import Array
from widekern.kernels.layered import USUAL_SIZE, Recipe, WithReadOut, mean_square
from widekern.kernels.parameters import Guess, hyperparameter_values, own_values
from widekern.layers import Dense
from widekern.layers.activations import as_layers
from widekern.layers.architecture import hyperparameter_paths
from widekern.layers.base import LayerLike


class Network(WithReadOut):
    """The infinite-width limit of a sequence of `widekern.layers`.

    Signals have the shape (n, length, channels), images (n, height, width, channels), and volumes (n, depth, height,
    width, channels). Where a size is a pair, as in the ready-made networks, (n, height, width) is an image with one
    channel, and likewise for triples and volumes. A network with no convolution or pooling flattens its input.

    Each layer's variances are hyperparameters, under names such as "layers__0__weight_variance". A Gaussian process
    fits those that do not start at zero.

    Parameters
    ----------
    layers : list of Layer or callable
        The layers, ending in a `Dense` read-out. A bare function is used as an activation.
    kind : {"nngp", "ntk"}, default="nngp"
        The covariance of the random network, or its neural tangent kernel. A Gaussian process with the NTK has the
        mean of the trained networks, but not their variance.
    parameterization : {"ntk", "standard"}, default="ntk"
        What gradient descent changes. With "ntk" it is standard normal numbers, which each layer then scales. With
        "standard" it is the scaled weights and biases themselves, as in PyTorch (Sohl-Dickstein et al. 2020). The NTK
        then grows with the layers' fan-ins, so each hidden layer needs its `width`. The NNGP is the same in both.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import kernels
    >>> from widekern.layers import Conv, Dense, GlobalAvgPool, Relu
    >>> network = kernels.Network([Conv(3, weight_variance=2.0), Relu(), GlobalAvgPool(), Dense()])
    >>> network(np.ones((5, 8, 8, 3))).shape
    (5, 5)
    >>> network.set_params(layers__0__bias_variance=0.1).layers[0].bias_variance
    0.1
    """

    parameterization = "ntk"  # for a subclass whose constructor sets only the layers and the kind

    def __init__(self, layers: Sequence[LayerLike], kind: str = "nngp", parameterization: str = "ntk") -> None:
        self.layers = layers
        self.kind = kind
        self.parameterization = parameterization
        self.validate_arguments()

    @property
    def hyperparameters(self) -> tuple[str, ...]:  # type: ignore[override]
        """The nested names of all layers' hyperparameters."""
        return tuple(hyperparameter_paths(self.layers, "layers"))

    def validate_arguments(self) -> None:
        check_choice("kind", self.kind, ("nngp", "ntk"))
        check_choice("parameterization", self.parameterization, ("ntk", "standard"))
        architecture = self._architecture()
        architecture.check()
        if self.kind == "ntk":
            architecture.check_differentiable()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        arguments = super().get_params(deep)
        if not deep or "layers" not in arguments:  # a subclass may build its layers from other arguments
            return arguments
        return own_values(self) | arguments  # a layer that is not a dataclass does not list its own

    def _recipe(self) -> Recipe:
        return Recipe(as_layers(self.layers), ntk=self.kind == "ntk", standard=self.parameterization == "standard")

    def _tangent_kernel(self) -> Network:
        return Network(self.layers, "ntk", self.parameterization)

    def _owners(self) -> dict[str, str]:
        return {name.removeprefix("layers__"): name for name in self.hyperparameters}

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        values = hyperparameter_values(self)
        if self._architecture().is_spatial:
            values = self._with_read_out_rescaled(values, X, variance)
        else:
            values = self._rescaled(self._in_units_of(values, X), X, variance)
        return {name: Guess(value) for name, value in values.items()}

    def _in_units_of(self, values: dict[str, Any], X: Array) -> dict[str, Any]:
        """Scale the biases to the inputs as `NNGP` does. Inputs of an unusual size are undone by the first layer."""
        size = mean_square(X) or 1.0
        if USUAL_SIZE[0] <= size <= USUAL_SIZE[1]:
            return values | {name: size * value for name, value in values.items() if name.endswith("bias_variance")}
        first = [name for name in values if name.endswith("weight_variance")][:1]
        return values | {name: values[name] / size for name in first}

    def _with_read_out_rescaled(self, values: dict[str, Any], X: Array, variance: float | None) -> dict[str, Any]:
        """Give the kernel a variance by scaling its last layer alone, which keeps a tuned network's correlations."""
        present = math.nan if variance is None else self._mean_variance(values, X)
        if variance is None or not present > 0:
            return values
        names = [f"layers__{len(self.layers) - 1}__{name}" for name in Dense.hyperparameters]
        return values | {name: values[name] * variance / present for name in names if name in values}
