"""Hamiltonian Monte Carlo, for posteriors that importance sampling cannot follow, and their integral from its draws."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, optimize, special

from widekern._types import Array
from widekern.models.gp.integration.importance import Draws, learned_proposal

_WARM_UP = 60  # iterations that tune the step, and are discarded
_ACCEPTANCE = 0.8
_MOST_STEPS = 24
_DIVERGENCE = 100.0  # nats of error in the energy, at which a trajectory is abandoned


class _State(NamedTuple):
    point: Array
    cost: float
    slope: Array


def hamiltonian_chain(
    cost: Callable[[Array], tuple[float, Array]],
    start: Array,
    axes: Array,
    length: int,
    reach: float,
    random: np.random.Generator,
    progress: Callable[[float], Any],
) -> tuple[Array, Array]:
    """Sample exp(-cost), whose covariance is roughly `axes @ axes.T`. Return the points and the log density at each.

    `reach` is the length of the longest trajectory, along those axes. Half a swing across a Gaussian takes pi.
    """
    state, step, kept = _State(start, *cost(start)), len(start) ** -0.25, []
    for iteration in range(_WARM_UP + length):
        # A random step and duration keep the chain from returning to where it was, and let it enter narrow places.
        own_step = step * random.uniform(0.5, 1.5)
        count = random.integers(min(math.ceil(reach / own_step), _MOST_STEPS)) + 1
        end, chance = _trajectory(cost, state, axes, random.standard_normal(len(start)), own_step, int(count))
        if random.uniform() < chance:
            state = end
        if iteration < _WARM_UP:
            step *= math.exp(2 * (chance - _ACCEPTANCE) / math.sqrt(iteration + 1))
        else:
            kept.append(state)
        progress((iteration + 1) / (_WARM_UP + length))
    return np.array([each.point for each in kept]), -np.array([each.cost for each in kept])


def _trajectory(
    cost: Callable[[Array], tuple[float, Array]], state: _State, axes: Array, momentum: Array, step: float, count: int
) -> tuple[_State, float]:
    """Take leapfrog steps. Return their end, and the probability with which the chain moves there."""
    energy, error = state.cost + momentum @ momentum / 2, 0.0
    for _ in range(count):
        momentum = momentum - step / 2 * state.slope @ axes
        point = state.point + step * axes @ momentum
        state = _State(point, *cost(point))
        momentum = momentum - step / 2 * state.slope @ axes
        error = state.cost + momentum @ momentum / 2 - energy
        if not error < _DIVERGENCE:
            return state, 0.0
    return state, math.exp(-max(error, 0.0))


def chain_sample_size(points: Array) -> float:
    """Return how many independent draws a chain is worth, in its slowest coordinate or in that coordinate's spread.

    The autocorrelations are added in pairs for as long as those are positive (Geyer 1992).
    """
    length, centred = len(points), points - points.mean(axis=0)
    series = np.hstack([centred, np.abs(centred) - np.abs(centred).mean(axis=0)])
    covariances = fft.irfft(np.abs(fft.rfft(series, 2 * length, axis=0)) ** 2, axis=0)[:length]
    if not np.ptp(series, axis=0).all():
        return 1.0
    pairs = (covariances[:-1:2] + covariances[1::2]) / covariances[0]
    times = 2 * np.minimum.accumulate(pairs.clip(0), axis=0).sum(axis=0) - 1
    return float(length / max(times.max(), 1.0))


def bridged_integral(
    log_target: Callable[[Array], float], points: Array, log_densities: Array, random: np.random.Generator
) -> tuple[float, float]:
    """Return the logarithm of the target's integral and its error, given a chain's points and the target at each.

    This is bridge sampling (Meng and Wong 1996), between the chain's second half and a proposal fitted to its first.
    """
    half = len(points) // 2
    proposal = learned_proposal(Draws(points[:half], np.zeros(half)))
    drawn = proposal.draw(len(points), random)
    of_drawn = np.array([log_target(point) for point in drawn]) - proposal.log_density(drawn)
    of_chain = log_densities[half:] - proposal.log_density(points[half:])
    worth = chain_sample_size(of_chain[:, None])
    odds = math.log(worth / len(drawn))

    def confusions(log_value: float) -> tuple[Array, Array]:
        """Return the log probability that each point came from the other set, if this were the integral."""
        return special.log_expit(of_drawn + odds - log_value), special.log_expit(log_value - of_chain - odds)

    def imbalance(log_value: float) -> float:
        from_drawn, from_chain = map(special.logsumexp, confusions(log_value))
        return float(from_drawn - from_chain - math.log(worth / len(of_chain)))

    log_value = optimize.newton(imbalance, np.median(of_chain), x1=np.median(of_chain) + 1, tol=1e-6, disp=False)
    from_drawn, from_chain = map(special.softmax, confusions(log_value))
    variance = from_drawn.var() * len(drawn) + from_chain.var() * len(of_chain) ** 2 / worth
    return float(log_value), math.sqrt(variance)
