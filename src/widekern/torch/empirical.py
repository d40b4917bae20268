"""The tangent kernel of a finite network."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.attention import SDPBackend, sdpa_kernel

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, threads, tiles
from widekern.gram.identity import settings_of
from widekern.gram.sources import footprint_of
from widekern.kernels.base import BuiltIn
from widekern.kernels.evaluation import checked_inputs, checks_its_tiles
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.ragged import takes_ragged
from widekern.kernels.rows import floats
from widekern.torch.copies import check_module, copy_of
from widekern.torch.jacobians import NUMBERS_AT_A_TIME, Factors, Jacobians, add_inner_products

# PyTorch has threads of its own, so tiles take turns. That also leaves all the memory to one long tile, and the longer
# the tiles are, the fewer times each example is differentiated.
_TURN = threading.Lock()
_LONGEST_EDGE = 4096
_MOST_NUMBERS = 2**27  # in the Jacobians of one side of a tile
_NUMBERS_PER_EXAMPLE = _MOST_NUMBERS // 2048  # Outputs are differentiated together while they take no more than this.
_MIRRORED_EDGE = 512
_WORKING_COPIES = 8  # of a batch's intermediate results


class EmpiricalNTK(BuiltIn):
    """The neural tangent kernel of any PyTorch network: the inner product of two examples' gradients by its weights.

    The network is used in evaluation mode and in the precision of the inputs, and is itself never changed. The kernel
    follows its present weights, and a model that is fitted keeps a copy of them. The Jacobians of linear and
    convolutional layers are kept as two small factors wherever that is cheaper, which changes no result.

    Parameters
    ----------
    module : torch.nn.Module
        A network that maps a batch of examples to one tensor, and treats each example by itself. The parameters that
        do not require a gradient are left out. The examples are passed as they are given, so images have their
        channels where the network expects them. From a list of sequences of unequal length, each is passed by itself,
        in the shape (1, length, channels). Lists of graphs are for the modules of `as_module`.
    output : {"mean", "sum"} or int, default="mean"
        What to do with several outputs. "mean" averages their kernels. "sum" takes the kernel of their sum, over
        their number, which tends to the same at large widths and costs no more than one output. A number picks one.
    integer_inputs : bool, default=False
        Whether the network takes whole numbers, such as the tokens of an embedding.

    Examples
    --------
    >>> import torch
    >>> from widekern.torch import EmpiricalNTK
    >>> EmpiricalNTK(torch.nn.Linear(2, 1))([[1.0, 0.0], [1.0, 2.0]])
    array([[2., 2.],
           [2., 6.]])
    """

    def __init__(self, module: torch.nn.Module, output: str | int = "mean", integer_inputs: bool = False) -> None:
        self.module = module
        self.output = output
        self.integer_inputs = integer_inputs
        self.validate_arguments()

    def __sklearn_clone__(self) -> Self:
        return type(self)(copy_of(self.module, share_memory=False), self.output, self.integer_inputs)

    def validate_arguments(self) -> None:
        check_module(self.module)
        if isinstance(self.output, str):
            check_choice("output", self.output, ("mean", "sum"))
        else:
            check_integer("output", self.output, 0)
        check_choice("integer_inputs", self.integer_inputs, (False, True))

    def _tensor(self, X: Array) -> torch.Tensor:
        if self.integer_inputs and np.any(np.round(X) != X):
            raise InputError("with integer_inputs=True, the examples must be whole numbers")
        return torch.tensor(X, dtype=torch.int64 if self.integer_inputs else None)

    @contextmanager
    def _differentiating(self, *sides: Array) -> Iterator[Jacobians]:
        """Wait for this thread's turn, and prepare to differentiate examples like these."""
        X = max(sides, key=np.ndim)  # If one side has packed rows, both take the way of those.
        # The fused forms of attention can be neither batched by vmap nor differentiated twice.
        with _TURN, torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            yield Jacobians(self.module, self._tensor(X[0]), getattr(torch, X.dtype.name))

    def _mixing(self, n_outputs: int) -> torch.Tensor:
        """Return the combinations of the outputs whose kernels add up to this one, as the rows of a matrix."""
        if self.output == "mean":
            return torch.eye(n_outputs, dtype=torch.float64) / n_outputs**0.5
        if self.output == "sum":
            return torch.full((1, n_outputs), n_outputs**-0.5, dtype=torch.float64)
        check_integer("output", self.output, 0, n_outputs - 1)
        return (torch.arange(n_outputs) == self.output).double()[None]

    def _groups(self, jacobians: Jacobians) -> tuple[torch.Tensor, ...]:
        """Split the combinations into groups that are differentiated together."""
        return self._mixing(jacobians.n_outputs).split(max(_NUMBERS_PER_EXAMPLE // jacobians.size, 1))

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        is_gram = np.array_equal(X, Y)
        with self._differentiating(X, Y) as jacobians:
            total = jacobians.zeros(*out.shape)
            for mixing in self._groups(jacobians):
                rows = jacobians.of(self._tensor(X), mixing)
                add_inner_products(rows, rows if is_gram else jacobians.of(self._tensor(Y), mixing), total)
                del rows  # before the next group's are made
        out[...] = _finite(total)
        if is_gram:
            tiles.mirror(out, (slice(None), slice(None)))

    def unchecked_diag(self, X: Array) -> Array:
        with self._differentiating(X) as jacobians:
            total = jacobians.zeros(len(X))
            for mixing in self._groups(jacobians):
                for rows, parts in jacobians.in_batches(self._tensor(X), mixing):
                    total[rows] += sum(part.squared_norms() for part in parts)
        return _finite(total)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        if not wanted.inputs:
            return Gradient()
        if self.integer_inputs:
            raise InputError("a kernel on whole numbers has no gradient by its inputs")
        by_y = np.zeros_like(Y) if wanted.y_is_fixed else self._gradient_by_rows(Y, X, weights.T)
        return Gradient(x=self._gradient_by_rows(X, Y, weights), y=by_y)

    def _gradient_by_rows(self, X: Array, Y: Array, weights: Array) -> Array:
        with self._differentiating(X, Y) as jacobians:
            inputs = torch.tensor(X, requires_grad=True)
            for mixing in self._groups(jacobians):
                columns = jacobians.of(self._tensor(Y), mixing)
                with torch.enable_grad():
                    for rows, parts in jacobians.in_batches(inputs, mixing):
                        block: torch.Tensor = sum(map(Factors.inner_products, parts, columns))
                        if block.requires_grad:
                            block.backward(block.new_tensor(weights[rows]), inputs=[inputs])
        return np.zeros_like(X) if inputs.grad is None else _finite(inputs.grad)

    def between_outputs(self, X: ArrayLike, Y: ArrayLike | None = None, *, memory_limit: MemoryLimit = None) -> Array:
        """Compute the kernel between each output at each example of X and each output at each example of Y.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...) or None, default=None
            Other examples of the same shape. None stands for X.
        memory_limit : int, str or None, default=None
            Bytes, or a size such as "2GB", for the result and the work space. None allows most of the free memory.

        Returns
        -------
        ndarray of shape (n, n_outputs, m, n_outputs)
            The kernel, whatever `output` is. Reshaped to two axes, it is the Gram matrix of the flattened outputs.
        """
        X, Y = checked_inputs(self, X, Y)
        with self._differentiating(X) as jacobians:
            count = jacobians.n_outputs
            shape = len(X), count, len(Y), count
            held = np.prod(shape, dtype=float) * X.itemsize
            footprint = _footprint(jacobians, count, X.itemsize, copies=2)
            edge = footprint.choose_edge(max(len(X), len(Y)), X.dtype, memory.budget(memory_limit), int(held))
            total = jacobians.zeros(len(X) * count, len(Y) * count)

            def by_output(examples: Array) -> list[Any]:
                return [part.by_output() for part in jacobians.of(self._tensor(examples), torch.eye(count))]

            for rows in tiles.split(len(X), edge):
                first, band = by_output(X[rows]), total[count * rows.start : count * rows.stop]
                for columns in tiles.split(len(Y), edge):
                    if X is Y and columns.start > rows.start:
                        break
                    second = first if X is Y and rows == columns else by_output(Y[columns])
                    add_inner_products(first, second, band[:, count * columns.start : count * columns.stop])
        matrix = _finite(total)
        if X is Y:
            for tile in tiles.lower_tiles(len(matrix), _MIRRORED_EDGE):
                tiles.mirror(matrix, tile)
        return matrix.reshape(shape)


def _finite(values: torch.Tensor) -> Array:
    array: Array = values.cpu().numpy()
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise InputError(f"the module's gradients are not finite on these inputs in {array.dtype}")
    return array


def _footprint(jacobians: Jacobians, n_outputs: int, itemsize: int, copies: int = 1) -> tiles.Footprint:
    """Return the memory of one tile, shared out among the threads, since they take turns."""
    per_example = copies * n_outputs * jacobians.size
    working = _WORKING_COPIES * max(NUMBERS_AT_A_TIME, n_outputs * jacobians.working_size) + jacobians.n_parameters
    edge = tiles.round_edge(min(max(_MOST_NUMBERS // per_example, 1), _LONGEST_EDGE))
    count = threads.thread_count()
    return tiles.Footprint(working * itemsize // count, -(-2 * per_example // count), edge, shortest_edge=edge)


@footprint_of.register
def _footprint_of_empirical(kernel: EmpiricalNTK, X: Array) -> tiles.Footprint:
    example = floats(X[:1])
    with kernel._differentiating(example) as jacobians:
        return _footprint(jacobians, len(kernel._groups(jacobians)[0]), example.itemsize)


@checks_its_tiles.register
def _empirical_checks_its_tiles(kernel: EmpiricalNTK) -> bool:
    return True


@takes_ragged.register
def _empirical_takes_ragged(kernel: EmpiricalNTK) -> bool:
    return True


@settings_of.register
def _settings_of_module(module: torch.nn.Module) -> Any:
    """Describe a module to the tile cache by its layout, its weights and buffers, and which of them are trained."""
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    values = {name: [tensor.requires_grad, tensor.detach().cpu().double().numpy()] for name, tensor in tensors.items()}
    return {"layout": repr(module), "tensors": values}
