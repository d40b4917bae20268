"""Seeded problems on which a search for hyperparameters can go wrong, and some easy ones."""

from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    model: str = "default"


def noisy(rng, x, signal, noise, model="default"):
    """A problem whose inputs have a random unit and origin, and whose targets have a random unit."""
    X = np.reshape(x, (len(x), -1))
    X = (X + rng.choice([0, 2000], X.shape[1])) * 10 ** rng.uniform(-2, 3, X.shape[1])
    return Problem(X, (signal + noise * rng.standard_normal(len(X))) * 10 ** rng.uniform(-2, 2), model)


def wave(rng, x, period):
    return np.sin(2 * np.pi * (x / period + rng.uniform()))


def easy_curve(rng):
    x = rng.uniform(0, 6, rng.integers(40, 250))
    return noisy(rng, x, wave(rng, x, rng.uniform(3, 8)), rng.uniform(0.05, 0.3))


def easy_surface(rng):
    X = rng.uniform(-2, 2, (rng.integers(100, 200), 3))
    return noisy(rng, X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2, rng.uniform(0.05, 0.3))


def short_cycle(rng):
    x = np.arange(220.0)
    return noisy(rng, x, wave(rng, x, rng.uniform(5, 9)), rng.uniform(0.05, 0.3))


def trend_and_season(rng):
    x = np.sort(rng.choice(240, 200, replace=False)).astype(float)
    trend = rng.uniform(10, 40) * (x / 240) ** 1.5
    return noisy(rng, x, trend + wave(rng, x, rng.uniform(8, 14)), rng.uniform(0.05, 0.2))


def campaigns(rng):
    """A few bursts of measurements, with long gaps between them."""
    x = (rng.uniform(0, 3000, (4, 1)) + rng.uniform(0, 10, (4, 40))).ravel()
    return noisy(rng, x, wave(rng, x, rng.uniform(2, 4)) + wave(rng, x, 4000), rng.uniform(0.05, 0.3))


def few_rows(rng):
    x = rng.uniform(0, 10, rng.integers(12, 30))
    return noisy(rng, x, wave(rng, x, rng.uniform(2, 5)) + x / 4, rng.uniform(0.1, 0.5))


def cycle_among_inputs(rng):
    time, others = np.arange(180.0), rng.standard_normal((180, 3))
    signal = wave(rng, time, rng.uniform(7, 12)) + rng.uniform(0.5, 2) * others[:, 0]
    return noisy(rng, np.column_stack([time, others])[:, rng.permutation(4)], signal, 0.15)


def fine_field(rng):
    X = (rng.uniform(0, 100, (3, 1, 2)) + rng.uniform(0, 2, (3, 60, 2))).reshape(-1, 2)
    return noisy(rng, X, wave(rng, X[:, 0], 2.0) * wave(rng, X[:, 1], 1.5) + X[:, 0] / 30, 0.1)


def many_inputs(rng):
    X = rng.uniform(size=(100, rng.integers(8, 16)))
    signal = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return noisy(rng, X, signal, 1.0)


def unknown_period(rng):
    x, period = rng.uniform(0, 100, 100), rng.uniform(1.5, 25)
    signal = wave(rng, x, period) + rng.uniform(0, 1.5) * wave(rng, x, period / 2)
    return noisy(rng, x, signal, rng.uniform(0.1, 0.5), "periodic")


def period_on_a_trend(rng):
    x = np.arange(130.0)
    signal = rng.uniform(2, 10) * wave(rng, x, 300) + np.exp(wave(rng, x, rng.uniform(5, 20)))
    return noisy(rng, x, signal, rng.uniform(0.1, 0.3), "trend + periodic")


def two_scales(rng):
    x = rng.uniform(0, 100, 160)
    signal = rng.uniform(2, 6) * wave(rng, x, rng.uniform(50, 90)) + wave(rng, x, rng.uniform(4, 7))
    return noisy(rng, x, signal, rng.uniform(0.1, 0.3), "two scales")


EASY = (easy_curve, easy_surface)
KINDS = (
    *EASY,
    short_cycle,
    trend_and_season,
    campaigns,
    few_rows,
    cycle_among_inputs,
    fine_field,
    many_inputs,
    unknown_period,
    period_on_a_trend,
    two_scales,
)


def problem(kind, seed):
    return kind(np.random.default_rng([seed, KINDS.index(kind)]))
