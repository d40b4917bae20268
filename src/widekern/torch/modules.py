"""The trainable finite network of an architecture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern.kernels.base import Kernel
from widekern.kernels.layered import WithReadOut, recipe_of
from widekern.kernels.nesting import value_at, with_values
from widekern.kernels.nodes import Nodes
from widekern.layers import Layer
from widekern.layers.architecture import Architecture, hyperparameter_paths
from widekern.layers.weights import Affine
from widekern.torch.finite import FiniteModule, NodeModule


def as_module(
    network: Kernel,
    input_shape: int | Sequence[int] | None = None,
    width: int | Sequence[int] = 512,
    n_outputs: int | None = None,
    random_state: Any = None,
) -> torch.nn.Module:
    """Draw a finite network with a kernel's architecture, ready to be trained.

    As its widths grow, its outputs' covariance tends to the NNGP, and its `EmpiricalNTK` to the NTK. In the default
    parameterisation its parameters are standard normal, so learning rates near 1 are usual.

    Parameters
    ----------
    network : Network, NNGP, NTK or Nodes
        The architecture. It may hold layers and activations of your own that are written with NumPy's functions.
    input_shape : int or sequence of int
        The shape of one example, as the kernel takes it: images have their channels last. For sequences or graphs of
        unequal size, give the shape of the largest one's features. `Nodes` needs none.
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
        A network that maps n examples to a tensor of shape (n, n_outputs). It takes what the kernel takes: a tensor of
        shape (n, *input_shape), a list of sequences or of graphs, or node numbers. Its dropout is on in training mode
        and off in evaluation mode.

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
    if not isinstance(network, WithReadOut | Nodes):
        raise InputError(f"as_module needs an architecture: kernels.Network, NNGP, NTK or Nodes; got {network!r}")
    network.validate_arguments()
    if isinstance(network, Nodes):
        graph, inner = network.graph, network.network
        shape = graph.features.shape if Architecture(recipe_of(inner).layers).is_spatial else graph.features.shape[1:]
        return NodeModule(as_module(inner, shape, width, n_outputs, random_state), graph)
    if input_shape is None:
        raise InputError("as_module needs the input_shape of one example, to know how many weights to draw")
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
    # Any other last layer, such as attention, needs to be wide inside. Its first channels are then the outputs.
    widths = {str(len(layers) - 1): n_outputs} if isinstance(layers[-1], Affine) else {}
    if np.iterable(width):
        hidden, listed = [path for path in weighted if path not in widths], _whole_numbers("width", width)
        if len(listed) != len(hidden):
            raise InputError(f"the network has {len(hidden)} hidden layers with weights, but width lists {len(listed)}")
        widths |= zip(hidden, listed, strict=True)
    changed: list[Layer] = with_values(layers, {f"{path}__width": number for path, number in widths.items()})
    return changed
