"""Any kernel under PyTorch's autograd. The values and the gradients both come from the kernel's own engines."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from sklearn.base import clone
from torch.autograd.function import once_differentiable

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, tiles
from widekern.gram.resources import Resources
from widekern.kernels.base import Kernel, check_kernel
from widekern.kernels.evaluation import checked_inputs, planned
from widekern.kernels.gradients import Gradient, gradient_footprint_of
from widekern.kernels.operations import contracted_gradient, footprint_of, hyperparameter_values, with_hyperparameters
from widekern.kernels.ragged import need_packing
from widekern.layers.ragged import is_ragged
from widekern.torch.ragged import as_tensor, packed_tensor, plain


def as_function(kernel: Kernel, *, memory_limit: MemoryLimit = None) -> Callable[..., torch.Tensor]:
    """Turn a kernel into a function of tensors, which autograd can differentiate by its inputs and hyperparameters.

    The backward pass keeps nothing but the inputs. It runs the kernel's own gradient, tile by tile, so
    there are no second derivatives. Tensors on another device are copied to the processor and back.

    Parameters
    ----------
    kernel : Kernel
        Any kernel, built in or your own. It is copied.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB", for each pass. None allows most of the free memory.

    Returns
    -------
    callable
        A function ``f(X, Y=None, **hyperparameters)`` that gives the matrix ``kernel(X, Y)`` as a tensor. A keyword,
        such as ``layers__0__weight_variance``, replaces that hyperparameter with a tensor or a number. X and Y are
        tensors or arrays, or for a network that takes them, lists of graphs or of tensors of unequal length.

    Examples
    --------
    >>> import torch
    >>> from widekern import kernels
    >>> from widekern.torch import as_function
    >>> ntk = as_function(kernels.NTK(depth=1, bias_variance=0.0))
    >>> x, variance = torch.tensor([[3.0]], requires_grad=True), torch.tensor(2.0, requires_grad=True)
    >>> ntk(x, weight_variance=variance).sum().backward()
    >>> x.grad, variance.grad
    (tensor([[24.]]), tensor(36.))
    """
    check_kernel("kernel", kernel)
    memory.budget(memory_limit)
    own = clone(kernel)

    def function(X: Any, Y: Any = None, **hyperparameters: Any) -> torch.Tensor:
        batches = [rows[None] for rows in _inputs(own, X, Y)]
        return batch_of_matrices(own, batches[0], None if Y is None else batches[1], hyperparameters, memory_limit)[0]

    return function


def batch_of_matrices(
    kernel: Kernel, X: torch.Tensor, Y: torch.Tensor | None, values: dict[str, Any], memory_limit: MemoryLimit = None
) -> torch.Tensor:
    """Return kernel(X[b], Y[b]) for each b, with these values of some hyperparameters, under autograd."""
    check_hyperparameters(kernel, values)
    if X.ndim < 3 or (Y is not None and X.shape[2:] != Y.shape[2:]):
        shapes = " and ".join(str(tuple(rows.shape[1:])) for rows in (X, Y) if rows is not None)
        raise InputError(f"the inputs must have one row per example, and examples of one shape; got {shapes}")
    return _Matrices.apply(kernel, memory.budget(memory_limit), tuple(values), X, Y, *map(as_tensor, values.values()))


def check_hyperparameters(kernel: Kernel, names: Iterable[str]) -> None:
    """Refuse a name that is not one of the kernel's hyperparameters."""
    known = hyperparameter_values(kernel)
    if unknown := set(names) - known.keys():
        raise InputError(f"the kernel has no hyperparameter {min(unknown)!r}; it has {', '.join(known) or 'none'}")


def with_tensors(kernel: Kernel, values: dict[str, torch.Tensor]) -> Kernel:
    """Return a copy of the kernel whose named hyperparameters have the values of these tensors."""
    return with_hyperparameters(kernel, {name: np.array(plain(value), float) for name, value in values.items()})


def _inputs(kernel: Kernel, X: Any, Y: Any) -> list[torch.Tensor]:
    """Return X, and Y unless it is None, as tensors. Graphs and sequences of unequal length become packed rows."""
    given = [X] if Y is None else [X, Y]
    arrays = [plain(examples) for examples in given]
    shapes = [None if is_ragged(array) else np.shape(array)[1:] for array in arrays]
    if shapes[0] is not None and shapes[-1] is not None and not need_packing(kernel, shapes[0], shapes[-1]):
        return list(map(as_tensor, given))
    return list(map(packed_tensor, given, checked_inputs(kernel, arrays[0], None if Y is None else arrays[1])))


class _Matrices(torch.autograd.Function):
    """A batch of kernel matrices. The arguments that follow the two sets of inputs are the named hyperparameters."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, limit: int, names: tuple[str, ...], *tensors: Any) -> torch.Tensor:
        X, Y, *values = tensors
        ctx.kernel = with_tensors(kernel, dict(zip(names, values, strict=True)))
        ctx.limit, ctx.names = limit, names
        ctx.save_for_backward(*tensors)
        matrices = _matrices(ctx.kernel, plain(X), None if Y is None else plain(Y), limit)
        return torch.from_numpy(matrices).to(X.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        X, Y, *values = ctx.saved_tensors
        by_x, by_y, *by_values = ctx.needs_input_grad[3:]
        names = [name for name, is_needed in zip(ctx.names, by_values, strict=True) if is_needed]
        rows, table = plain(X), plain(weights.double())
        if Y is None:
            # An example's row and its column both move with it. These weights count each hyperparameter twice.
            gradient = _gradient(ctx.kernel, rows, rows, table + table.mT, names, by_x, ctx.limit)
            gradient.parameters = {name: value / 2 for name, value in gradient.parameters.items()}
        else:
            columns = plain(Y)
            gradient = _gradient(ctx.kernel, rows, columns, table, names, by_x, ctx.limit)
            gradient.y = _gradient(ctx.kernel, columns, rows, table.mT, [], by_y, ctx.limit).x
        results = [gradient.x, gradient.y, *map(gradient.parameters.get, ctx.names)]
        tensors = [
            None if result is None else tensor.new_tensor(result).reshape(tensor.shape)
            for result, tensor in zip(results, [X, Y, *values], strict=True)
        ]
        return None, None, None, *tensors


def _groups(kernel: Kernel, X: Array, Y: Array) -> Iterator[tuple[slice, Array]]:
    """Split a batch into groups whose examples together make a tile that is worth a call. Yield each with its range.

    The matrices of a group are the blocks on the diagonal of that tile.
    """
    side = math.isqrt(X.shape[1] * Y.shape[1])
    for group in tiles.split_rows(len(X), side, footprint_of(kernel, X[0]).shortest_edge if len(X) > 1 else 1):
        yield group, np.arange(group.stop - group.start)


def _stacked(batch: Array) -> Array:
    return batch.reshape(-1, *batch.shape[2:])


def _matrix(kernel: Kernel, X: Array, Y: Array | None, limit: int) -> Array:
    """Compute a matrix without warning of a constant kernel, which an optimiser's trial steps often give."""
    rows, columns, edge = planned(kernel, X, Y, limit)
    return Resources(limit).matrix(kernel, rows, None if Y is None else columns, edge)


def _matrices(kernel: Kernel, X: Array, Y: Array | None, limit: int) -> Array:
    if len(X) == 1:
        return _matrix(kernel, X[0], None if Y is None else Y[0], limit)[None]
    blocks = []
    for group, members in _groups(kernel, X, X if Y is None else Y):
        tile = _matrix(kernel, _stacked(X[group]), None if Y is None else _stacked(Y[group]), limit)
        blocks.append(tile.reshape(len(members), X.shape[1], len(members), -1)[members, :, members])
    return np.concatenate(blocks)


def _gradient(
    kernel: Kernel, X: Array, Y: Array, weights: Array, names: list[str], inputs: bool, limit: int
) -> Gradient:
    """Differentiate the weighted sum of a batch of matrices by the named hyperparameters, and perhaps by X."""
    total = Gradient(x=np.zeros(X.shape) if inputs else None)
    if not (names or inputs):
        return total
    for group, members in _groups(kernel, X, Y):
        rows, columns = finite_array("X", _stacked(X[group])), finite_array("Y", _stacked(Y[group]))
        table = weights[group][0] if len(members) == 1 else block_diag(*weights[group])
        edge = gradient_footprint_of(kernel, rows).choose_edge(max(table.shape), np.float64, limit, table.nbytes)
        work = tiles.all_tiles(len(rows), len(columns), edge)
        part = contracted_gradient(
            kernel,
            rows,
            columns,
            table.__getitem__,
            work,
            names=names,
            inputs=inputs,
            single_precision=X.dtype == Y.dtype == np.float32,
        )
        total.add(part.parameters)
        if inputs:
            total.x[group] = part.x.reshape(X[group].shape)
    return total
