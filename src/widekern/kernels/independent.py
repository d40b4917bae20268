"""Several independent latent functions, as one kernel on inputs that carry the function's number."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, tile_gradient
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, hyperparameter_values, suggested_priors
from widekern.kernels.rows import flat


def stacked(X: Array, count: int) -> Array:
    """Return X once for each latent function, with that function's number in a last column."""
    return np.column_stack([np.tile(flat(X), (count, 1)), np.arange(count).repeat(len(X))])


class Independent(BuiltIn):
    """Latent functions that have a kernel each from a list, or share one.

    The hyperparameters of a list begin with the function's number; those of a shared kernel keep their names.
    """

    def __init__(self, parts: Kernel | Sequence[Kernel]) -> None:
        self.parts = parts

    def validate_arguments(self) -> None:
        for kernel in self.named_subkernels().values():
            check_kernel("each kernel in a list", kernel)

    def named_subkernels(self) -> dict[str, Kernel]:
        return (
            {"": self.parts} if isinstance(self.parts, Kernel) else {str(k): part for k, part in enumerate(self.parts)}
        )

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> "Independent":
        return Independent(subkernels[""] if "" in subkernels else list(subkernels.values()))

    def _latents(self, *sets: Array) -> Iterator[tuple[str, Kernel, list[Array]]]:
        """Yield the prefix and the kernel of each function that all the sets use, and its rows in each set."""
        children = self.named_subkernels()
        for number in np.unique(sets[0][:, -1]):
            name = "" if "" in children else str(int(number))
            if name not in children:
                raise InputError(f"there are more latent functions than the {len(children)} kernels in the list")
            rows = [np.flatnonzero(X[:, -1] == number) for X in sets]
            if all(map(len, rows)):
                yield name, children[name], rows

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {name: X[rows, :-1] for name, _, (rows,) in self._latents(X)}

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 0
        for _, kernel, (i, j) in self._latents(X, Y):
            out[np.ix_(i, j)] = kernel_tile(kernel, X[i, :-1], Y[j, :-1], out.dtype)

    def unchecked_diag(self, X: Array) -> Array:
        out = np.empty(len(X))
        for _, kernel, (i,) in self._latents(X):
            out[i] = kernel.unchecked_diag(X[i, :-1])
        return out

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        gradient = Gradient({name: np.zeros_like(value)[()] for name, value in hyperparameter_values(self).items()})
        for name, kernel, (i, j) in self._latents(X, Y):
            gradient.add(
                nested(
                    name,
                    tile_gradient(
                        kernel, X[i, :-1], Y[j, :-1], weights[np.ix_(i, j)], Wanted(wanted.within(name).names)
                    ).parameters,
                )
            )
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        guesses: dict[str, Guess] = {}
        for name, kernel, (i,) in self._latents(X):
            guesses |= nested(name, suggested_priors(kernel, X[i, :-1], variance))
        return guesses
