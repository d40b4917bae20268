"""The trainable finite network of an architecture. It runs the layers' own finite forms on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch.nn import functional

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern.gram import memory
from widekern.kernels.base import Kernel
from widekern.kernels.layered import WithReadOut, recipe_of
from widekern.kernels.nesting import value_at, with_values
from widekern.layers import Flatten, Layer
from widekern.layers.architecture import Architecture, hyperparameter_paths
from widekern.layers.base import finite_all
from widekern.torch.arrays import TensorArray


def as_module(
    network: Kernel,
    input_shape: int | Sequence[int],
    width: int | Sequence[int] = 512,
    n_outputs: int | None = None,
    random_state: Any = None,
) -> torch.nn.Module:
    """Draw a finite network with a kernel's architecture, ready to be trained.

    As its widths grow, its outputs' covariance tends to the NNGP, and its `EmpiricalNTK` to the NTK. In the default
    parameterisation its parameters are standard normal, so learning rates near 1 are usual.

    Parameters
    ----------
    network : Network, NNGP or NTK
        The architecture. It may hold layers and activations of your own that are written with NumPy's functions.
    input_shape : int or sequence of int
        The shape of one example, as the kernel takes it: images have their channels last.
    width : int or sequence of int, default=512
        The number of channels in each layer that has no `width` of its own. A list instead sets the width of every
        layer with weights but the read-out, in the order in which they are written.
    n_outputs : int or None, default=None
        The number of outputs. None stands for the read-out's own `width`, or else 1.
    random_state : int, RandomState or None, default=None
        The source of the weights. None stands for PyTorch's, which `torch.manual_seed` sets.

    Returns
    -------
    torch.nn.Module
        A network that maps a tensor of shape (n, *input_shape) to one of shape (n, n_outputs). Its dropout is on in
        training mode and off in evaluation mode.

    Examples
    --------
    >>> import torch
    >>> from widekern import kernels
    >>> from widekern.torch import as_module
    >>> module = as_module(kernels.NTK(depth=2), input_shape=3, width=[64, 32], n_outputs=2)
    >>> [tuple(parameter.shape) for parameter in module.parameters()]
    [(3, 64), (64,), (64, 32), (32,), (32, 2), (2,)]
    >>> module(torch.ones(5, 3)).shape
    torch.Size([5, 2])
    """
    if not isinstance(network, WithReadOut):
        raise InputError(f"as_module needs an architecture: kernels.Network, NNGP or NTK; got {network!r}")
    network.validate_arguments()
    shape = _whole_numbers("input_shape", input_shape)
    recipe = recipe_of(network)
    if n_outputs is None:
        n_outputs = getattr(recipe.layers[-1], "width", None) or 1
    check_integer("n_outputs", n_outputs, 1)
    layers = _with_widths(recipe.layers, width, n_outputs)
    generator = None
    if random_state is not None:
        generator = torch.Generator().manual_seed(int(check_random_state(random_state).randint(2**31)))
    architecture = Architecture(layers, standard=recipe.standard)
    return FiniteModule(architecture, shape, max(_whole_numbers("width", width), default=1), n_outputs, generator)


def _whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    numbers = tuple(value) if np.iterable(value) else (value,)
    for number in numbers:
        check_integer(name, number, 1)
    return tuple(map(int, numbers))


def _with_widths(layers: list[Layer], width: int | Sequence[int], n_outputs: int) -> list[Layer]:
    """Return the layers with the read-out's width, and the others' if they are listed."""
    owners = dict.fromkeys(path.rpartition("__")[0].removeprefix("__") for path in hyperparameter_paths(layers, ""))
    weighted = [path for path in owners if hasattr(value_at(layers, path), "width")]
    widths = {path: n_outputs for path in weighted if path == str(len(layers) - 1)}
    if np.iterable(width):
        hidden, listed = [path for path in weighted if path not in widths], _whole_numbers("width", width)
        if len(listed) != len(hidden):
            raise InputError(f"the network has {len(hidden)} hidden layers with weights, but width lists {len(listed)}")
        widths |= zip(hidden, listed, strict=True)
    changed: list[Layer] = with_values(layers, {f"{path}__width": number for path, number in widths.items()})
    return changed


class FiniteModule(torch.nn.Module):
    """The module that `as_module` returns. Its `weights` are in the order in which the layers use them."""

    def __init__(
        self,
        architecture: Architecture,
        input_shape: tuple[int, ...],
        width: int,
        n_outputs: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.input_shape = input_shape
        self.width = width
        self.n_outputs = n_outputs
        self.weights = torch.nn.ParameterList()
        plan = _PlannedWeights(self)
        try:
            outputs = self._outputs(torch.empty(1, *input_shape, device="meta"), plan)
        except (TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                "as_module runs each layer's finite form on tensors, so it must keep to NumPy's common functions, "
                f"write into no array and branch on no value: {error}"
            ) from error
        if outputs.shape[1] < n_outputs:
            raise InputError(f"the network's last layer gives only {outputs.shape[1]} outputs; end it with Dense")
        for shape, std in plan.requests:
            values = torch.randn(shape, generator=generator)
            self.weights.append(torch.nn.Parameter(values.mul_(std) if architecture.standard else values))

    def extra_repr(self) -> str:
        return ",\n".join(map(repr, self.architecture.layers))

    def forward(self, X: Any) -> torch.Tensor:
        like = self.weights[0]
        X = torch.as_tensor(X, dtype=like.dtype, device=like.device)
        self._check_shape(tuple(X.shape))
        return self._outputs(X, _StoredWeights(self))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """Require examples of the first shape. A network that pools all pixels may take other numbers of them."""
        if shape[1:] == self.input_shape:
            return
        is_fixed = not self.architecture.is_spatial or any(
            isinstance(part, Flatten) for part in self.architecture.parts
        )
        has_same_axes = len(shape) - 1 == len(self.input_shape)
        channels = {self.architecture.image_shape(example)[0][-1] for example in (shape[1:], self.input_shape)}
        if is_fixed or not has_same_axes or len(channels) > 1:
            raise InputError(f"this module takes a batch of examples of shape {self.input_shape}; got {shape}")

    def _outputs(self, X: torch.Tensor, weights: _StoredWeights) -> torch.Tensor:
        shape, weights.axes = self.architecture.image_shape(tuple(X.shape[1:]))
        weights.precision = X.dtype
        inputs: Any = TensorArray(X.reshape(len(X), *shape), X.dtype)
        outputs: Any = finite_all(self.architecture.layers, inputs, weights)
        return outputs.tensor.reshape(len(X), -1)[:, : self.n_outputs].to(X.dtype)


class _StoredWeights:
    """Hands a module's parameters to its layers in one pass, as `layers.Weights` describes."""

    axes: int
    precision: torch.dtype

    def __init__(self, module: FiniteModule) -> None:
        self.width = module.width
        self._module = module
        self._stored = iter(module.weights)

    def _next(self, shape: tuple[int, ...], std: float) -> torch.Tensor:
        parameter = next(self._stored)
        if parameter.shape == shape:
            return parameter
        if self.axes == 1 and len(shape) == 2 and shape[0] < len(parameter) and shape[1] == parameter.shape[1]:
            return parameter[: shape[0]]  # A shorter sequence has the first of the positions' encodings.
        raise InputError(f"its weights were drawn for examples of shape {self._module.input_shape}")

    def normal(self, *shape: int, std: float = 1.0) -> Any:
        if std == 0:
            return np.zeros(shape)
        parameter = self._next(shape, float(std))
        is_scaled = self._module.architecture.standard or std == 1
        return TensorArray(parameter if is_scaled else parameter * float(std), self.precision)

    def dropout(self, x: Any, rate: float) -> Any:
        return TensorArray(functional.dropout(x.tensor, rate, self._module.training), self.precision)


class _PlannedWeights(_StoredWeights):
    """Lists the parameters that the layers ask for, in a pass that has shapes but no numbers and takes no memory."""

    def __init__(self, module: FiniteModule) -> None:
        super().__init__(module)
        self.requests: list[tuple[tuple[int, ...], float]] = []
        self._bytes, self._budget = 0, memory.budget(None)

    def _next(self, shape: tuple[int, ...], std: float) -> torch.Tensor:
        self.requests.append((shape, std))
        placeholder = torch.empty(shape, device="meta")
        self._bytes += placeholder.nbytes
        memory.require(self._bytes, self._budget, "this module", "use smaller widths")
        return placeholder
