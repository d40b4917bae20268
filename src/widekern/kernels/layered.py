"""What the kernels of infinitely wide networks have in common. Each is a recipe of layers, given to an engine."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array, MemoryLimit
from widekern.compute.dense import squared_norms
from widekern.compute.tape import UntraceableError
from widekern.gram import threads, tiles
from widekern.gram.gpu import from_processor, gpu_bytes_per_row, gpu_tiles
from widekern.gram.jobs import TileMaker
from widekern.gram.sources import footprint_of
from widekern.kernels.base import BuiltIn
from widekern.kernels.engines import DenseEngine, Engine, GeneralEngine, fastest_engine
from widekern.kernels.evaluation import checks_its_tiles, planned
from widekern.kernels.gradients import Gradient, Wanted, completed, gradient_footprint_of, warn_of_differences
from widekern.kernels.parameters import Guess, hyperparameter_values, with_hyperparameters
from widekern.kernels.ragged import takes_ragged
from widekern.kernels.rows import flat
from widekern.kernels.token_engine import runs_on_tokens
from widekern.layers.architecture import Architecture
from widekern.layers.base import Layer
from widekern.layers.finite import FiniteNetwork
from widekern.layers.precision import UnderflowError
from widekern.layers.ragged import is_packed

USUAL_SIZE = 1e-3, 300.0
"""The range of the inputs' mean square in which a network's usual variances suit them."""
_RESCALINGS = 2.0 ** np.array(sorted(range(-40, 41), key=abs))  # nearest first, so that a tie changes least
_SAMPLE_ROWS = 50


class Recipe(NamedTuple):
    """The network that a kernel is the limit of."""

    layers: list[Layer]
    ntk: bool = False
    averages_inputs: bool = True
    """Whether the network starts from x.y / d rather than from x.y."""
    standard: bool = False
    """Whether the network has the standard parameterisation, which changes only its NTK."""


class Layered(BuiltIn):
    """A kernel that is the limit of a list of layers. By default each hyperparameter is shared by all that have it."""

    is_network_limit = True

    @abstractmethod
    def _recipe(self) -> Recipe:
        """Return the network, with the present values of the hyperparameters."""

    def _engine(self, X: Array) -> Engine:
        recipe = self._recipe()
        return DenseEngine(recipe.layers, averages_inputs=recipe.averages_inputs, ntk=recipe.ntk)

    def _owners(self) -> dict[str, str]:
        """Map each layer's hyperparameter, such as "0__bias_variance", to the kernel's own name for it."""
        return {
            f"{index}__{name}": name
            for index, layer in enumerate(self._recipe().layers)
            for name in layer.hyperparameters
            if name in self.hyperparameters
        }

    @contextmanager
    def _within_range(self, dtype: np.dtype) -> Iterator[None]:
        """Explain an engine's overflow or underflow."""
        name = type(self).__name__
        try:
            yield
        except OverflowError:
            remedy = "Use float64, scale them down," if dtype == np.float32 else "Scale them down,"
            raise InputError(
                f"this {name} overflows {dtype} on these inputs. {remedy} or lower its variances."
            ) from None
        except UnderflowError as error:
            remedy = "Use float64, fewer layers," if error.dtype == np.float32 else "Use fewer layers,"
            raise InputError(
                f"this {name} underflows {error.dtype} on these inputs, as the variance shrinks from layer to layer. "
                f"{remedy} larger inputs, a larger weight_variance or a bias_variance."
            ) from None

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        with self._within_range(out.dtype):
            self._engine(_packed_side(X, Y)).fill(X, Y, out)

    def unchecked_diag(self, X: Array) -> Array:
        with self._within_range(X.dtype):
            return self._engine(X).diagonal(X)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        owners = {name: owner for name, owner in self._owners().items() if owner in wanted}
        if not (owners or wanted.inputs):
            return Gradient()
        try:
            with self._within_range(X.dtype):
                engine = self._engine(_packed_side(X, Y))
                by_layer = engine.gradient(X, Y, weights, replace(wanted, names=frozenset(owners)))
        except UntraceableError as error:
            warn_of_differences(self, str(error))
            return completed(Gradient(), self, X, Y, weights, wanted)
        gradient = Gradient(x=by_layer.x, y=by_layer.y)
        for name, derivative in by_layer.parameters.items():
            gradient.add({owners[name]: derivative})
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        values = hyperparameter_values(self)
        if not values:
            return {}
        squares = mean_square(X)
        size = squares * (1 if self._recipe().averages_inputs else X[0].size)
        if 0 < size < USUAL_SIZE[0] or squares > USUAL_SIZE[1]:
            warnings.warn(
                f"{type(self).__name__}'s inputs have a mean square of {squares:.3g}, but one weight variance serves "
                "all its layers, so it needs inputs of size near 1. Centre and standardise them, for example with "
                "StandardScaler.",
                RuntimeWarning,
                stacklevel=2,
            )
        values["bias_variance"] = values["bias_variance"] * (size or 1.0)
        return {name: Guess(value) for name, value in self._rescaled(values, X, variance).items()}

    def _mean_variance(self, values: Mapping[str, Any], X: Array) -> float:
        """Return the mean of the diagonal on a sample of the rows, with these hyperparameters, or NaN if it fails."""
        try:
            sample = X[:: max(len(X) // _SAMPLE_ROWS, 1)]
            return float(with_hyperparameters(self, values).unchecked_diag(sample).mean())
        except InputError:
            return np.nan

    def _rescaled(self, values: dict[str, Any], X: Array, variance: float | None) -> dict[str, Any]:
        """Multiply all weight and bias variances by the power of 2 that brings the kernel nearest to a variance."""
        if variance is None:
            return values
        names = [name for name in values if name.endswith(("weight_variance", "bias_variance"))]
        candidates = [values | {name: factor * values[name] for name in names} for factor in _RESCALINGS]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # Most candidates are absurd.
            misses = np.abs(np.log([self._mean_variance(candidate, X) / variance for candidate in candidates]))
            return candidates[int(np.argmin(np.round(np.nan_to_num(misses, nan=np.inf), 1)))]


class WithReadOut(Layered):
    """The limit of a whole network, which has both an NNGP and an NTK, and can be sampled at a finite width."""

    @abstractmethod
    def _tangent_kernel(self) -> WithReadOut:
        """Return the NTK of the same network."""

    def _architecture(self) -> Architecture:
        recipe = self._recipe()
        return Architecture(recipe.layers, standard=recipe.standard and recipe.ntk)

    def _engine(self, X: Array) -> Engine:
        return fastest_engine(self._architecture(), X.shape[1:], ntk=self._recipe().ntk)

    def nngp_and_ntk(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, memory_limit: MemoryLimit = None
    ) -> tuple[Array, Array]:
        """Compute both kernels of the network in one pass.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...) or None, default=None
            Other examples of the same shape. None stands for X.
        memory_limit : int, str or None, default=None
            Bytes, or a size such as "2GB", for the results and the work space. None allows most of the free memory.

        Returns
        -------
        nngp, ntk : ndarray of shape (n, m)
            The covariance of the random network, and its neural tangent kernel.
        """
        tangent = self._tangent_kernel()
        rows, columns, edge = planned(tangent, X, Y, memory_limit, results=2)
        engine = tangent._engine(rows)
        nngp, ntk = np.empty((2, len(rows), len(columns)), rows.dtype)

        def compute(tile: tiles.Tile) -> None:
            engine.fill(rows[tile[0]], columns[tile[1]], ntk[tile], nngp[tile])
            if Y is None:
                tiles.mirror(nngp, tile)
                tiles.mirror(ntk, tile)

        work = tiles.lower_tiles(len(rows), edge) if Y is None else tiles.all_tiles(len(rows), len(columns), edge)
        with track("Kernel matrices") as update, self._within_range(rows.dtype):
            threads.run(compute, work, update=update)
        return nngp, ntk

    def finite(self, width: int = 512, random_state: Any = None) -> FiniteNetwork:
        """Draw a random network with this architecture.

        Parameters
        ----------
        width : int, default=512
            The number of channels in every layer that has no `width` of its own, the read-out included.
        random_state : int, RandomState or None, default=None
            The source of the weights.

        Returns
        -------
        FiniteNetwork
            Call it for the network's outputs, or call its `kernel` for a Monte Carlo estimate of this kernel.
        """
        self.validate_arguments()
        check_integer("width", width, 1)
        seed = int(check_random_state(random_state).randint(2**31))
        return FiniteNetwork(self._architecture(), self._recipe().ntk, width, seed)


def _packed_side(X: Array, Y: Array) -> Array:
    """Return the side of a tile that decides its engine. A model of equal signals may be asked about unequal ones."""
    return Y if is_packed(Y.shape[1:]) else X


def recipe_of(kernel: Layered) -> Recipe:
    """Return the network that a kernel is the limit of."""
    return kernel._recipe()


def mean_square(X: Array) -> float:
    """Return the mean of the squares of all entries."""
    return float(squared_norms(flat(X)).mean() / X[0].size)


@checks_its_tiles.register
def _network_checks_its_tiles(kernel: WithReadOut) -> bool:
    return runs_on_tokens(kernel._architecture(), ())


@takes_ragged.register
def _network_takes_ragged(kernel: WithReadOut) -> bool:
    architecture = kernel._architecture()
    return architecture.is_spatial and architecture.image_shape((1, 1))[1] == 1


@footprint_of.register
def _footprint_of_layers(kernel: Layered, X: Array) -> tiles.Footprint:
    return kernel._engine(X).footprint(X)


@gradient_footprint_of.register
def _gradient_footprint_of_layers(kernel: Layered, X: Array) -> tiles.Footprint:
    return kernel._engine(X).gradient_footprint(X)


@gpu_bytes_per_row.register
def _gpu_bytes_of_layers(kernel: Layered, X: Array) -> int:
    engine = kernel._engine(X)
    if isinstance(engine, DenseEngine):  # Each row has three factors for each stage, in two precisions.
        n_stages = len(engine.operands(X[:1], X[:1])[0])
        return 2 * (X[0].nbytes + 3 * n_stages * (8 + X.itemsize))
    if isinstance(engine, GeneralEngine):
        return X[0].nbytes + engine.limit.factors_per_row * X.itemsize
    return 0


@gpu_tiles.register
def _layers_on_gpu(kernel: Layered, X: Array, Y: Array) -> TileMaker:
    from widekern.kernels import fused  # It imports CUDA.

    engine = kernel._engine(X)
    if isinstance(engine, DenseEngine):
        return fused.dense_network(*engine.operands(X, Y), ntk=engine.ntk)
    if isinstance(engine, GeneralEngine) and not engine.has_dropout:
        with kernel._within_range(X.dtype):
            return fused.any_network(engine.limit, flat(X), flat(Y), engine.planes)
    return from_processor(kernel, X, Y)
