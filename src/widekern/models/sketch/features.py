"""The transformer that gives any network's kernel as features."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from widekern._checks import check_integer
from widekern._errors import FitWarning, InputError, MemoryLimitError
from widekern._progress import track
from widekern._state import State
from widekern._types import Array, MemoryLimit
from widekern.gram import memory
from widekern.gram.resources import Resources
from widekern.kernels import Network
from widekern.layers import Activation, Coupled, LayerNorm
from widekern.layers.architecture import Architecture
from widekern.models.base import check_example_shape, take_feature_names
from widekern.models.resources import ResourceMixin
from widekern.models.sketch.network import Sketch, Width
from widekern.models.sketch.streaming import stream_features
from widekern.solvers.report import EVERYTHING, Report

MAX_LANDMARKS = 8192
_CHECKED_EXAMPLES = 32
_CHECKED_PIXEL_PAIRS = 2**33  # a few seconds of the exact engine
_LARGEST_SAVED_EXAMPLE = 2**24
_POOR_ERROR = 0.2
_STATE_VERSION = 1


def _count_activations(architecture: Architecture) -> int:
    """Count the activations that need landmarks, including those in branches."""
    # A coupled activation is among the parts together with the plain one that it holds, and the two count once.
    activations = (part for part in architecture.parts if isinstance(part, Activation))
    return sum(not isinstance(part, LayerNorm | Coupled) for part in activations)


def _for_each_activation(name: str, value: Any, count: int) -> list[int]:
    values = list(value) if np.ndim(value) == 1 else [value] * max(count, 1)
    if len(values) != max(count, 1):
        raise InputError(f"{name} has {len(values)} entries, but the network has {count} activations")
    for number in values:
        check_integer(name, number, 1, MAX_LANDMARKS)
    return [int(number) for number in values]


class NetworkFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ResourceMixin):
    """Features whose inner products tend to a network's NNGP kernel, at a cost that is linear in the examples.

    Each activation is replaced by Nystrom features on landmarks that k-means finds among its inputs. Convolutions,
    pooling, normalisation and residual sums act on those features as they are. The error falls as landmarks are added,
    and a fit measures it against the exact kernel.

    Parameters
    ----------
    network : kernels.Network
        Any network of widekern's layers, of the kind "nngp".
    n_landmarks : int or list of int, default=256
        The landmarks of each activation: one number for all, or one for each in the order of the layers.
    n_channels : int, list of int or None, default=None
        How many principal components of an activation's features to keep, after any pooling that follows it. Fewer
        make the next layer cheaper and the result shorter. None keeps them all.
    random_state : int, RandomState or None, default=0
        The seed of the sample and of k-means.
    memory_limit : int, str or None, default=None
        Bytes, or a size such as "2GB", for the result and the work space. None allows most of the free memory.
    client : dask.distributed.Client or None, default=None
        A cluster whose workers do the work of `transform`.

    Attributes
    ----------
    network_ : kernels.Network
        The network that was fitted.
    n_features_out_ : int
        The number of features. After `layers.Flatten` it is the number of pixels times the number of channels.
    report_ : Report
        Its `kernel_error` is the Frobenius norm of the error in a Gram matrix, relative to that of the exact matrix, on
        `n_checked` examples. These played no part in the fit if there were enough others. An error above 0.2 warns.
    n_features_in_ : int
        The length of the second axis of the examples.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widekern import NetworkFeatures, kernels
    >>> images = load_digits().images[:100]
    >>> features = NetworkFeatures(kernels.myrtle5(), n_landmarks=64).fit(images)
    >>> features.transform(images).shape
    (100, 64)
    >>> features.report_.kernel_error < 0.05
    True
    """

    def __init__(
        self,
        network: Network,
        n_landmarks: int | Sequence[int] = 256,
        *,
        n_channels: int | Sequence[int] | None = None,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        client: Any = None,
    ) -> None:
        self.network = network
        self.n_landmarks = n_landmarks
        self.n_channels = n_channels
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.client = client

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _resources(self) -> Resources:
        return Resources(self.memory_limit, client=self.client)

    def _examples(self, X: ArrayLike, *, reset: bool) -> Array:
        """Check the examples. Bytes stay bytes, and are converted a batch at a time."""
        return np.asarray(validate_data(self, X, reset=reset, allow_nd=True, dtype=[np.float64, np.float32, np.uint8]))

    def _plan(self, network: Any, landmarks: Any, channels: Any, dtype: Any) -> None:
        """Check the settings, and lay out the steps for examples of the fitted shape."""
        if not isinstance(network, Network):
            raise InputError(f"network must be a kernels.Network, such as kernels.myrtle5(); got {network!r}")
        if network.kind != "nngp":
            raise InputError('there are features for the NNGP only; give the network kind="nngp"')
        self.network_ = clone(network)
        architecture = Architecture(self.network_.layers)
        architecture.cost(self._shape)  # refuses a shape that the layers do not suit
        count = _count_activations(architecture)
        self._landmarks = _for_each_activation("n_landmarks", landmarks, count)
        self._channels = self._landmarks if channels is None else _for_each_activation("n_channels", channels, count)
        widths = [Width(*pair) for pair in zip(self._landmarks, self._channels, strict=True)]
        self._sketch = Sketch(architecture.layers, *architecture.image_shape(self._shape), widths, dtype)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the landmarks on a sample of the examples, and measure the error of the features.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Images, signals or vectors, as the network takes them. Bytes and float32 give features in float32.
        y : None, default=None
            Ignored.

        Returns
        -------
        NetworkFeatures
            This transformer.
        """
        self.__dict__.pop("report_", None)
        examples, budget = self._examples(X, reset=True), self._resources().budget
        self._shape = examples.shape[1:]
        self._plan(self.network, self.n_landmarks, self.n_channels, np.promote_types(examples.dtype, np.float32))
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        order = random.permutation(len(examples))
        with track("Landmarks"):
            self._sketch.fit(examples[order[: self._sketch.sample_size(len(examples), budget)]], random)
        self.n_features_out_ = self._sketch(examples[:1]).shape[1]
        self.report_ = self._measure(examples[order[-_CHECKED_EXAMPLES:]], budget)
        return self

    def _measure(self, examples: Array, budget: int) -> Report:
        """Compare the features with the exact kernel, on as many of these examples as take a few seconds."""
        affordable = math.isqrt(_CHECKED_PIXEL_PAIRS // Architecture(self.network_.layers).cost(self._shape))
        affordable = min(affordable, budget // (16 * self.n_features_out_))
        examples = examples[:affordable]
        report = Report(exact=False, approximate=EVERYTHING, kernel_error=math.nan, n_checked=0)
        try:
            exact = self.network_(examples.astype(np.float64), memory_limit=budget) if len(examples) else None
        except MemoryLimitError:
            exact = None
        if exact is None:
            message = "the exact kernel of examples this large is out of reach, so the features' error was not measured"
            warnings.warn(message, FitWarning, stacklevel=3)
            return report
        features = self._sketch(examples).astype(np.float64)
        error = float(np.linalg.norm(features @ features.T - exact) / (np.linalg.norm(exact) or 1.0))
        if not error <= _POOR_ERROR:
            message = f"the features miss the exact kernel by {error:.0%} on a sample; raise `n_landmarks`"
            warnings.warn(message, FitWarning, stacklevel=3)
        report.update(kernel_error=error, n_checked=len(examples))
        return report

    def transform(self, X: ArrayLike) -> Array:
        """Compute the features, a batch of examples at a time.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples of the shape that was fitted.

        Returns
        -------
        ndarray of shape (n, n_features_out_)
            The features. Their products with those of other examples approximate ``network(X, others)``.
        """
        check_is_fitted(self)
        examples, resources = self._examples(X, reset=False), self._resources()
        check_example_shape(self._shape, examples)
        shape, dtype = (len(examples), self.n_features_out_), np.promote_types(examples.dtype, np.float32)
        size = math.prod(shape) * dtype.itemsize
        remedy = "transform fewer examples at a time, or lower n_channels"
        memory.require(size, resources.budget, f"a table of {shape[0]:,} x {shape[1]:,} features", remedy)
        out = np.empty(shape, dtype)
        stream_features(self._sketch, examples, out, resources.less(size))
        return out

    def __save_state__(self) -> State:
        check_is_fitted(self)
        entries = {
            "network": self.network_,
            "shape": list(self._shape),
            "landmarks": self._landmarks,
            "channels": self._channels,
            "dtype": self._sketch.dtype.name,
            "arrays": self._sketch.arrays(),
            "report": dict(self.report_),
            "feature_names_in_": getattr(self, "feature_names_in_", None),
        }
        return State(_STATE_VERSION, entries)

    def __load_state__(self, state: State) -> None:
        state.check_version(_STATE_VERSION)
        self._shape = tuple(state.take("shape", list))
        for length in self._shape:
            check_integer("the length of an axis", length, 1)
        check_integer("the size of an example", math.prod(self._shape), 1, _LARGEST_SAVED_EXAMPLE)
        dtype = {"float32": np.float32, "float64": np.float64}[state.take("dtype", str)]
        self._plan(state.take("network", Network), state.take("landmarks", list), state.take("channels", list), dtype)
        self._sketch.restore(state.take("arrays", list))
        self.n_features_in_ = self._shape[0]
        self.n_features_out_ = self._sketch(np.zeros((1, *self._shape))).shape[1]
        self.__dict__.update(take_feature_names(state, self.n_features_in_))
        self.report_ = Report(**state.take("report", dict))
