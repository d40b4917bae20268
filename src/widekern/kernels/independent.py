"""Several independent latent functions, as one kernel on inputs that carry the function's number."""

from collections.abc import Iterator, Sequence

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.kernels.base import BuiltIn, Kernel, check_kernel, flat
from widekern.kernels.gradients import Gradient, Guess, nested


def stacked(X: Array, count: int) -> Array:
    """X once for each latent function, with that function's number in a last column."""
    return np.column_stack([np.tile(flat(X), (count, 1)), np.arange(count).repeat(len(X))])


class Independent(BuiltIn):
    """Each function has its own kernel from a list, or all share one. Hyperparameters are named accordingly."""

    def __init__(self, parts: Kernel | Sequence[Kernel]) -> None:
        self.parts = parts

    def _check(self) -> None:
        for kernel in self._children().values():
            check_kernel("each kernel in a list", kernel)

    def _children(self) -> dict[str, Kernel]:
        return (
            {"": self.parts} if isinstance(self.parts, Kernel) else {str(k): part for k, part in enumerate(self.parts)}
        )

    def _with_children(self, children: dict[str, Kernel]) -> Kernel:
        return Independent(children[""] if "" in children else list(children.values()))

    def _latents(self, *sets: Array) -> Iterator[tuple[str, Kernel, list[Array]]]:
        """For each function that all the sets use: its prefix, its kernel, and which rows of each are its own."""
        children = self._children()
        for number in np.unique(sets[0][:, -1]):
            name = "" if "" in children else str(int(number))
            if name not in children:
                raise InputError(f"there are more latent functions than the {len(children)} kernels in the list")
            rows = [np.flatnonzero(X[:, -1] == number) for X in sets]
            if all(map(len, rows)):
                yield name, children[name], rows

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = 0
        for _, kernel, (i, j) in self._latents(X, Y):
            out[np.ix_(i, j)] = tiles.computed_tile(kernel._fill, X[i, :-1], Y[j, :-1], out.dtype)

    def _diag(self, X: Array) -> Array:
        out = np.empty(len(X))
        for _, kernel, (i,) in self._latents(X):
            out[i] = kernel._diag(X[i, :-1])
        return out

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        gradient = Gradient()
        for name, kernel, (i, j) in self._latents(X, Y):
            gradient.add(nested(name, kernel._contract(X[i, :-1], Y[j, :-1], weights[np.ix_(i, j)], False).parameters))
        return gradient

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        guesses: dict[str, Guess] = {}
        for name, kernel, (i,) in self._latents(X):
            guesses |= nested(name, kernel._guess(X[i, :-1], variance))
        return guesses
