"""Finding the calls in a module that multiply their input by a weight matrix.

The derivative of an output by such a matrix is the sum, over the places where it is applied, of an outer product: the
call's input times the output's derivative by the call's result. Those two factors are far smaller than their product.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MATRIX_PRODUCTS = {torch.matmul, torch.mm, torch.Tensor.matmul, torch.Tensor.mm, torch.Tensor.__matmul__}
_CONVOLUTIONS = {functional.conv1d, functional.conv2d, functional.conv3d}
_TRANSPOSITIONS = {torch.t, torch.Tensor.t, torch.Tensor.T.__get__}
_MULTIPLICATIONS = {torch.mul, torch.Tensor.mul, torch.Tensor.__mul__, torch.Tensor.__rmul__}
_DIVISIONS = {torch.div, torch.Tensor.div, torch.Tensor.__truediv__}
_CONVERSIONS = {torch.Tensor.to, torch.Tensor.type_as, torch.Tensor.contiguous}
_CONVOLUTION_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}


class Weight(NamedTuple):
    """A tensor that is a trainable parameter, perhaps transposed or multiplied by a number."""

    tensor: torch.Tensor
    name: str
    scale: float = 1.0
    transposed: bool = False


class Role(NamedTuple):
    """The parameters of a call, and how it uses them. Calls with equal roles add to the same derivative."""

    weight: str
    bias: str | None
    is_on_the_right: bool
    """Whether the parameter has a row for each input, rather than one for each output."""

    def names(self) -> set[str]:
        """Return the names of the parameters."""
        return {self.weight} if self.bias is None else {self.weight, self.bias}


class Product(NamedTuple):
    """One call that applies a weight matrix."""

    role: Role
    scale: float
    spatial_axes: int
    """The number of axes that follow the channels in the call's input and result."""
    patches: Callable[[torch.Tensor], torch.Tensor]
    """Moves all that each place of the result depends on to the input's last axis."""

    def input_factor(self, inputs: torch.Tensor) -> torch.Tensor:
        """Arrange the call's inputs as (example, place, fan-in), with a last entry of 1 for any bias."""
        patches = self.patches(inputs if self.scale == 1 else self.scale * inputs)
        factor = patches.reshape(len(inputs), -1, patches.shape[-1])
        return factor if self.role.bias is None else functional.pad(factor, (0, 1), value=1.0)

    def output_factor(self, derivatives: torch.Tensor) -> torch.Tensor:
        """Arrange the derivatives by the call's result as (example, output, place, fan-out)."""
        channels_last = derivatives.movedim(-1 - self.spatial_axes, -1)
        return channels_last.reshape(*derivatives.shape[:2], -1, channels_last.shape[-1])


def _patches(x: torch.Tensor, sizes: tuple[int, ...], stride: Any, padding: Any, dilation: Any) -> torch.Tensor:
    """Return the window that each pixel of a convolution reads. The channels of x come before its spatial axes."""
    axes = len(sizes)
    strides, dilations = np.broadcast_to(stride, axes).tolist(), np.broadcast_to(dilation, axes).tolist()
    spans = [step * (size - 1) + 1 for size, step in zip(sizes, dilations, strict=True)]
    if padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(margin, margin) for margin in np.broadcast_to(0 if padding == "valid" else padding, axes).tolist()]
    # With the channels last, the final copy moves whole runs of them at a time.
    windows = functional.pad(x.movedim(-1 - axes, -1), [0, 0, *(side for pair in reversed(margins) for side in pair)])
    first = x.ndim - 1 - axes
    for axis in range(axes):
        windows = windows.unfold(first + axis, spans[axis], strides[axis])[..., :: dilations[axis]]
    return windows.movedim(x.ndim - 1, -1).flatten(x.ndim - 1)


class ProductWatcher(TorchFunctionMode):
    """While this is active, it records each product with one of the given parameters.

    Such a product is cut off from its parameters' gradients, and the next of the `nudges` is added to its result. The
    derivative by a nudge of zeros is then the one by the result.
    """

    def __init__(self, parameters: Mapping[str, torch.Tensor], nudges: Iterator[torch.Tensor] | None = None) -> None:
        super().__init__()
        self._parameters = parameters
        self._weights = {id(tensor): Weight(tensor, name) for name, tensor in parameters.items()}
        self._nudges = nudges
        self.products: list[Product] = []
        self.inputs: list[torch.Tensor] = []
        self.result_shapes: list[torch.Size] = []

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        product = self._product(function, args, kwargs) if len(args) > 1 and id(args[1]) in self._weights else None
        if product is None:
            result = function(*args, **kwargs)
            if args and id(args[0]) in self._weights and (result is None or torch.is_tensor(result)):
                self._follow(self._weights[id(args[0])], function, [*args[1:], *kwargs.items()], result)
            return result
        result = function(
            args[0], *map(self._detached, args[1:]), **{name: self._detached(value) for name, value in kwargs.items()}
        )
        self.products.append(product)
        self.inputs.append(args[0].clone())  # A later layer may overwrite it.
        self.result_shapes.append(result.shape)
        return result if self._nudges is None else result + next(self._nudges, 0)

    def _detached(self, value: Any) -> Any:
        return value.detach() if id(value) in self._weights else value

    def _follow(self, weight: Weight, function: Any, others: list[Any], result: Any) -> None:
        """Remember the result of a call if it is still a weight, only converted, transposed or scaled."""
        if weight.tensor is not self._parameters[weight.name]:
            del self._weights[id(weight.tensor)]  # The call may have changed it in place.
        is_by_number = len(others) == 1 and isinstance(others[0], int | float) and others[0] != 0
        if function in _CONVERSIONS and result.dtype == weight.tensor.dtype:
            self._weights[id(result)] = weight._replace(tensor=result)
        elif function in _TRANSPOSITIONS and weight.tensor.ndim == 2:
            self._weights[id(result)] = weight._replace(tensor=result, transposed=not weight.transposed)
        elif is_by_number and function in _MULTIPLICATIONS | _DIVISIONS and weight.tensor.ndim > 1:
            factor = others[0] if function in _MULTIPLICATIONS else 1 / others[0]
            self._weights[id(result)] = weight._replace(tensor=result, scale=weight.scale * factor)

    def _product(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Product | None:
        """Describe a call whose second argument is a weight, or return None if it is no plain product."""
        weight = self._weights[id(args[1])]
        options = _CONVOLUTION_DEFAULTS | dict(zip(_CONVOLUTION_DEFAULTS, args[2:], strict=False)) | kwargs
        bias = self._weights.get(id(options["bias"]))
        if bias is not None and bias.tensor.shape != weight.tensor.shape[:1]:
            return None
        role = Role(weight.name, bias and bias.name, weight.transposed != (function in _MATRIX_PRODUCTS))
        if (function is functional.linear or function in _MATRIX_PRODUCTS) and weight.tensor.ndim == 2:
            return Product(role, weight.scale, 0, lambda x: x)
        if function in _CONVOLUTIONS and options["groups"] == 1:
            sizes = tuple(weight.tensor.shape[2:])
            window = {name: options[name] for name in ("stride", "padding", "dilation")}
            return Product(role, weight.scale, len(sizes), partial(_patches, sizes=sizes, **window))
        return None
