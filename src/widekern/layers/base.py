"""What a layer is, and the rules that give a sequence of layers a Gaussian limit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.covariance import Covariance
from widekern.layers.precision import check_range

if TYPE_CHECKING:
    from widekern.layers.graph import Graph
    from widekern.layers.trace import Trace


class LayerState(NamedTuple):
    """What is known of a layer's outputs at infinite width, before any input is seen.

    Parameters
    ----------
    gaussian : bool, default=False
        Whether they are a Gaussian process with the same law in every channel. An activation needs this.
    fresh : bool, default=False
        Whether new weights have made them uncorrelated with the input of the enclosing branch.
    wide : bool, default=False
        Whether they have infinitely many channels, rather than the input's.
    spatial : bool, default=False
        Whether they still have pixels.
    joined : bool, default=False
        Whether their channels have different laws, as after `Flatten` or a concatenation.
    """

    gaussian: bool = False
    fresh: bool = False
    wide: bool = False
    spatial: bool = False
    joined: bool = False


class Weights(Protocol):
    """The source of a finite network's random weights, which `Layer.finite` receives.

    Attributes
    ----------
    width : int
        The number of channels that a layer with weights should give, unless it has a width of its own.
    axes : int
        The number of spatial axes of the network's inputs.
    """

    width: int
    axes: int

    def normal(self, *shape: int, std: float = 1.0) -> Array:
        """Draw the network's next trainable parameters.

        Parameters
        ----------
        *shape : int
            The shape of the result.
        std : float, default=1.0
            The standard deviation. If it is 0, the result is zeros that are not trained.

        Returns
        -------
        ndarray
            Centred normal numbers. The tangent kernel is made of the derivatives by these numbers in the standard
            parameterisation, and otherwise of those by the standard normal numbers of which they are multiples.
        """

    def dropout(self, x: Array, rate: float) -> Array:
        """Set a random share of the units to zero, and divide the others by the share that is kept.

        Parameters
        ----------
        x : ndarray
            The units, with the examples along the first axis. Different examples lose different units.
        rate : float
            The probability that a unit is dropped.

        Returns
        -------
        ndarray
            The units that remain, in the shape of `x`.
        """


class Layer(ABC):
    """One layer of a `kernels.Network`: its infinite-width limit beside its finite form.

    A subclass supplies `limit` and `finite`, and `follow` unless it is linear and has no weights. It is best written
    as a frozen dataclass. A network that holds it then works with every model, and `widekern.testing.check_layer`
    tells whether the two forms agree. For a function of each unit, subclass `Activation` instead.

    Attributes
    ----------
    hyperparameters : tuple of str
        The names of the positive parameters that a Gaussian process should fit.
    needs_pixels : bool
        Whether the layer works only on signals or images. A network with no such layer flattens its inputs.
    needs_all_pairs : bool
        Whether the outputs' covariance at equal pixels depends on the inputs' covariance at different pixels, as in
        pooling. True is always safe. If it is false for all its layers, a network on images is far cheaper.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from widekern import kernels, layers
    >>> @dataclass(frozen=True)
    ... class Gain(layers.Layer):
    ...     factor: float = 2.0
    ...     hyperparameters = ("factor",)
    ...
    ...     def limit(self, covariance):
    ...         return covariance.replace(self.factor**2 * covariance.nngp, self.factor**2 * covariance.ntk)
    ...
    ...     def finite(self, x, weights):
    ...         return self.factor * x
    >>> kernels.Network([Gain(3.0), layers.Dense()])([[1.0], [2.0]])
    array([[ 9., 18.],
           [18., 36.]])
    """

    hyperparameters: ClassVar[tuple[str, ...]] = ()
    needs_pixels: ClassVar[bool] = False
    needs_all_pairs: ClassVar[bool] = True

    @abstractmethod
    def limit(self, covariance: Covariance) -> Covariance:
        """Carry the NNGP and the NTK through the infinitely wide layer.

        Parameters
        ----------
        covariance : Covariance
            The kernels of the layer's inputs. Its arrays must not be changed in place.

        Returns
        -------
        Covariance
            The kernels of the layer's outputs.
        """

    @abstractmethod
    def finite(self, x: Array, weights: Weights) -> Array:
        """Apply the layer at a finite width.

        Parameters
        ----------
        x : ndarray of shape (n_examples, height, width, channels)
            The layer's inputs. Signals have height 1, and vectors have one pixel. Volumes have a further axis, the
            depth, before the height.
        weights : Weights
            The number of channels to give, and the source of any random weights.

        Returns
        -------
        ndarray
            The layer's outputs, with the same axes.
        """

    def follow(self, state: LayerState) -> LayerState:
        """Say what is known of the outputs, or raise `InputError` if such inputs leave the layer without a limit.

        Parameters
        ----------
        state : LayerState
            What is known of the inputs.

        Returns
        -------
        LayerState
            By default the same state, which is right for a linear layer without weights.
        """
        return state

    def parts(self) -> Sequence[Layer]:
        """List this layer and all layers inside it.

        Returns
        -------
        list of Layer
            The layer itself comes first.
        """
        return [self]

    # What follows lets the built-in layers take the compiled engines, which are tested against `limit`.

    def _is_compiled(self) -> bool:
        """Tell whether `_build` describes this layer. It does not once a subclass has a limit of its own."""
        return not redefines(type(self), "limit", since="_build")

    def _build(self, graph: Graph) -> None:
        """Add the layer to the general engine's graph."""
        raise NotImplementedError

    def _advance(self, trace: Trace) -> None:
        """Add the layer to the dense engine's stages."""
        raise NotImplementedError

    def _spatial_axes(self) -> int | None:
        """Return the number of spatial axes that the layer's parameters imply, if they do."""
        return None


LayerLike: TypeAlias = Layer | Callable[[Array], Array]


def redefines(kind: type, name: str, *, since: str) -> bool:
    """Tell whether a class takes the attribute `name` from a more derived class than the attribute `since`."""

    def depth(attribute: str) -> int:
        return next(index for index, base in enumerate(kind.__mro__) if attribute in vars(base))

    return depth(name) < depth(since)


@contextmanager
def position(index: int, layer: object, within: str = "layers") -> Iterator[None]:
    """Say which layer an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{within}[{index}], {type(layer).__name__}: {error}") from None


def follow_all(layers: Sequence[Layer], state: LayerState, within: str = "layers") -> LayerState:
    """Return what is known of the outputs of a sequence of layers."""
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            state = layer.follow(state)
    return state


def limit_all(layers: Sequence[Layer], covariance: Covariance, within: str = "layers") -> Covariance:
    """Carry both kernels through a sequence of layers."""
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            after = layer.limit(covariance)
            _check_result(covariance, after)
        covariance = after
    return covariance


def _check_result(before: Covariance, after: object) -> None:
    if not isinstance(after, Covariance):
        raise InputError(f"its limit must return covariance.replace(nngp, ntk), not a {type(after).__name__}")
    shape = after.nngp.shape
    if shape != after.ntk.shape or len(shape) != before.nngp.ndim or shape[0] != len(before.nngp):
        raise InputError(f"its limit turned kernels of shape {before.nngp.shape} into {shape} and {after.ntk.shape}")
    if np.isnan(after.nngp).any():
        raise InputError("its limit gives NaN on these inputs")
    check_range(after.nngp, np.float64)
    if np.isnan(after.ntk).any():
        raise InputError("its limit gives an NTK of NaN on these inputs")


def build_all(layers: Sequence[Layer], graph: Graph, within: str = "layers") -> None:
    """Add a sequence of built-in layers to a graph."""
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            layer._build(graph)


def finite_all(layers: Sequence[Layer], x: Array, weights: Weights, within: str = "layers") -> Array:
    """Apply a sequence of layers at a finite width."""
    for index, layer in enumerate(layers):
        with position(index, layer, within):
            x = layer.finite(x, weights)
    return x
