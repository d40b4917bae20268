"""Kernels of one input that belong to Markov processes, in the form that a Kalman filter takes.

Such a kernel is k(t, s) = h' A(t - s) g(s) for t >= s (Hartikainen and Sarkka 2010). The states of a Matern or an
oscillator are the function and its derivatives. Those of a product are the Kronecker product of its factors' states,
and those of a sum lie side by side.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.algebra import Constant, Product, Sum
from widekern.kernels.base import Kernel
from widekern.kernels.classic import Brownian, Matern
from widekern.kernels.derivatives import too_rough
from widekern.kernels.gradients import like
from widekern.kernels.named import Named
from widekern.kernels.oscillator import SHO
from widekern.kernels.wrappers import Columns

MOST_STATES = 64
MOST_SMOOTHNESS = 7.5
"""The states of a smoother Matern are so nearly dependent that the filter would lose digits."""
_FORGOTTEN = 200.0  # decay times, after which a transition is zero for all purposes but is not yet subnormal


class _Motion(ABC):
    """A stationary factor of variance 1. Its transition over a gap is exp(drift * rate * gap)."""

    drift: Array
    loading: Array
    scale_name: str
    """The hyperparameter to which the rate is inversely proportional."""
    rate_at_unit_scale: float

    def __init__(self, kernel: Any, prefix: str) -> None:
        self.kernel = kernel
        self.prefix = prefix
        self.scale = np.asarray(getattr(kernel, self.scale_name), float).item()
        self.rate = self.rate_at_unit_scale / self.scale

    @abstractmethod
    def transitions(self, gaps: Array) -> Array:
        """Return the transition over each gap, indexed [state, state, gap]."""

    def gradient(self, gaps: Array, transitions: Array, by_transitions: Array) -> dict[str, Any]:
        """Turn derivatives by the transitions into derivatives by the kernel's hyperparameters."""
        by_drift = np.einsum("ikn,jkn->ij", by_transitions * gaps, transitions)
        by_scale = -self.rate / self.scale * np.vdot(by_drift, self.drift)
        return {self.scale_name: like(getattr(self.kernel, self.scale_name), np.array([by_scale]))}


@cache
def _matern_matrices(size: int) -> tuple[Array, Array, Array]:
    """Return the drift, the loading, and the coefficients of the polynomial that times exp(-z) is the transition."""
    drift, orders = np.eye(size, k=1), np.arange(size)
    drift[-1] -= special.comb(size, orders)
    powers = [np.linalg.matrix_power(drift + np.eye(size), k) / math.factorial(k) for k in orders]
    moments = special.beta((orders + 1) / 2, size - (orders + 1) / 2)  # of the power spectrum
    return drift, np.real(1j**orders).round() * moments / moments[0], np.stack(powers, axis=-1)


class _MaternMotion(_Motion):
    scale_name = "length_scale"

    def __init__(self, kernel: Matern, prefix: str) -> None:
        if kernel.nu > MOST_SMOOTHNESS or kernel.nu % 1 != 0.5:
            raise InputError(f"a Matern needs nu = 0.5, 1.5, 2.5 and so on up to {MOST_SMOOTHNESS}, not {kernel.nu}")
        self.rate_at_unit_scale = math.sqrt(2 * kernel.nu)
        self.drift, self.loading, self._coefficients = _matern_matrices(math.ceil(kernel.nu))
        super().__init__(kernel, prefix)

    def transitions(self, gaps: Array) -> Array:
        phases = np.minimum(self.rate * gaps, _FORGOTTEN)
        powers = [np.exp(-phases)]
        for _ in self.drift[1:]:
            powers.append(powers[-1] * phases)
        return self._coefficients @ np.array(powers)


class _Oscillation(_Motion):
    scale_name, rate_at_unit_scale, loading = "period", 2 * math.pi, np.array([1.0, 0.0])

    def __init__(self, kernel: SHO, prefix: str) -> None:
        self.drift = np.array([[0.0, 1.0], [-1.0, -2 * kernel._damping]])
        super().__init__(kernel, prefix)

    def transitions(self, gaps: Array) -> Array:
        cosine, sine = self.kernel._motions(self.rate * gaps)
        damped = self.kernel._damping * sine
        return np.array([[cosine + damped, sine], [-sine, cosine - damped]])

    def gradient(self, gaps: Array, transitions: Array, by_transitions: Array) -> dict[str, Any]:
        phases, damping, sine = self.rate * gaps, self.kernel._damping, transitions[0, 1]
        first = self.kernel._by_damping(phases, transitions[0, 0] - damping * sine, sine)
        corner = damping * first - phases * sine
        by_damping = np.vdot(by_transitions, [[first, corner], [-corner, first - 2 * (sine + damping * corner)]])
        by_quality = -by_damping * damping / self.kernel.quality
        return super().gradient(gaps, transitions, by_transitions) | {"quality": by_quality}


class _Term(NamedTuple):
    """A product of constants, each under its nested name, of stationary factors, and of Brownian motions."""

    constants: tuple[tuple[str, float], ...] = ()
    motions: tuple[_Motion, ...] = ()
    n_brownian: int = 0

    @property
    def size(self) -> int:
        return math.prod(len(motion.drift) for motion in self.motions)

    @property
    def variance(self) -> float:
        return math.prod(value for _, value in self.constants)

    @property
    def loading(self) -> Array:
        """The loading at time 1, without the constants."""
        return reduce(np.multiply.outer, (motion.loading for motion in self.motions), np.ones(1)).ravel()

    @property
    def drift(self) -> Array:
        def joined(first: Array, second: Array) -> Array:
            return np.kron(first, np.eye(len(second))) + np.kron(np.eye(len(first)), second)

        return reduce(joined, (motion.rate * motion.drift for motion in self.motions), np.zeros((1, 1)))

    @property
    def identity(self) -> tuple[Any, ...]:
        """What it has in common with the same term of another kernel."""
        return self.variance, self.n_brownian, [(motion.rate, motion.drift.tolist()) for motion in self.motions]


def _terms(kernel: Any, prefix: str = "") -> list[_Term]:
    """Multiply a kernel out into a sum of products. A subclass may compute anything, so only these very classes do."""
    kind = type(kernel)
    if kind is Constant:
        return [_Term(constants=((f"{prefix}value", float(kernel.value)),))]
    if kind is Brownian:
        return [_Term(n_brownian=1)]
    if kind in (Matern, SHO):
        return [_Term(motions=((_MaternMotion if kind is Matern else _Oscillation)(kernel, prefix),))]
    if kind is Named:
        return _terms(kernel.part, prefix)
    if kind is Columns and np.size(kernel.columns) == 1:
        return _terms(kernel.kernel, f"{prefix}kernel__")
    if kind not in (Sum, Product):
        raise InputError(f"it takes Matern, SHO and Brownian kernels with their sums and products, not {kind.__name__}")
    first, second = _terms(kernel.k1, f"{prefix}k1__"), _terms(kernel.k2, f"{prefix}k2__")
    terms = first + second
    if kind is Product:
        terms = [_Term(*map(operator.add, one, other)) for one in first for other in second]
    if sum(term.size for term in terms) > MOST_STATES:
        raise InputError(f"this kernel needs more than {MOST_STATES} states, which is the limit")
    return terms


def _kronecker(factors: list[Array], count: int) -> Array:
    """Return the Kronecker product of matrices that are indexed [state, state, gap], for each of `count` gaps."""

    def product(first: Array, second: Array) -> Array:
        return (first[:, None, :, None] * second[None, :, None]).reshape(len(first) * len(second), -1, count)

    return reduce(product, factors) if factors else np.ones((1, 1, count))


class Functional(NamedTuple):
    """A linear function of the states, such as the process's value, one of its terms, or its slope, at some times."""

    weights: Array
    """Its weight on each state."""
    loadings: Array
    """Its prior covariance with the states, indexed [time, state]."""


class MarkovForm:
    """A kernel as a process with a few states. A kernel that has no such form is refused, with the reason.

    Attributes
    ----------
    size : int
        The number of states.
    blocks : ndarray of shape (size, 2)
        The start and the stop of the states of each state's term.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._terms = _terms(kernel)
        self._sizes = [term.size for term in self._terms]
        stops = np.cumsum(self._sizes, dtype=np.intp)
        self.size = int(stops[-1])
        self.blocks = np.repeat(np.column_stack([stops - self._sizes, stops]), self._sizes, axis=0)
        self._n_brownian = np.repeat([term.n_brownian for term in self._terms], self._sizes)

    @cached_property
    def weights(self) -> Array:
        """The weight of each state in the function."""
        return 1.0 * (self.blocks[:, 0] == np.arange(self.size))

    @cached_property
    def _loading(self) -> Array:
        return np.concatenate([term.variance * term.loading for term in self._terms])

    def _growth(self, times: Array) -> Array:
        """Return the factor by which Brownian motion has multiplied each state's variance at these times."""
        return times[:, None] ** self._n_brownian if self._n_brownian.any() else np.ones((1, 1))

    def loadings(self, times: Array) -> Array:
        """Return the prior covariance of the states with the function, indexed [time, state]."""
        return np.broadcast_to(self._loading * self._growth(times), (len(times), self.size))

    def transitions(self, gaps: Array) -> Array:
        """Return the entries of each term's transition over each gap, indexed [entry, gap]."""
        factors = ([motion.transitions(gaps) for motion in term.motions] for term in self._terms)
        return np.concatenate([_kronecker(own, len(gaps)).reshape(-1, len(gaps)) for own in factors])

    def functional(self, part: Kernel, times: Array, *, slope: bool = False) -> Functional:
        """Return the value at these times, or the slope, of the part of the process that has some of its terms."""
        known: list[Any] = [term.identity for term in self._terms]
        for term in _terms(part):
            if slope and (term.n_brownian or any(len(motion.drift) == 1 for motion in term.motions)):
                raise too_rough(Brownian() if term.n_brownian else Matern(nu=0.5))
            if term.variance:
                known[known.index(term.identity)] = None  # terms that are equal have equal posteriors
        is_included = np.repeat([identity is None for identity in known], self._sizes)
        weights, loadings = self.weights * is_included, self.loadings(times) * is_included
        if not slope:
            return Functional(weights, loadings)
        drift = linalg.block_diag(*(term.drift for term in self._terms))
        return Functional(weights @ drift, -loadings @ drift.T)

    def gradient(self, gaps: Array, table: Array, by_table: Array, times: Array, by_loadings: Array) -> dict[str, Any]:
        """Turn derivatives by the `transitions`, which are `table`, and by the `loadings` into the hyperparameters'."""
        totals: dict[str, Any] = defaultdict(float)
        by_loading = np.split(np.ones(len(times)) @ (by_loadings * self._growth(times)), np.cumsum(self._sizes))
        ends = np.cumsum(np.square(self._sizes))
        pieces = zip(self._terms, by_loading, np.split(table, ends), np.split(by_table, ends), strict=False)
        for term, by_own_loading, own_table, by_own_table in pieces:
            for name, _ in term.constants:
                others = math.prod(value for other, value in term.constants if other != name)
                totals[name] += others * (by_own_loading @ term.loading)
            for motion, transitions, by_transitions in _by_factor(term.motions, gaps, own_table, by_own_table):
                for name, slope in motion.gradient(gaps, transitions, by_transitions).items():
                    totals[motion.prefix + name] += slope
        return dict(totals)


def _by_factor(
    motions: tuple[_Motion, ...], gaps: Array, table: Array, by_table: Array
) -> Iterator[tuple[_Motion, Array, Array]]:
    """Yield each factor of a product with its transitions and the derivatives by them, given those of the product."""
    sizes, count = [len(motion.drift) for motion in motions], len(motions)
    by_product = by_table.reshape(*sizes, *sizes, len(gaps))
    if count == 1:
        yield motions[0], table.reshape(by_product.shape), by_product
        return
    factors = [motion.transitions(gaps) for motion in motions]
    for k, motion in enumerate(motions):
        others = _kronecker(factors[:k] + factors[k + 1 :], len(gaps))
        arranged = np.moveaxis(by_product, (k, count + k), (0, 1)).reshape(sizes[k], sizes[k], *others.shape)
        yield motion, factors[k], np.einsum("ijkln,kln->ijn", arranged, others)
