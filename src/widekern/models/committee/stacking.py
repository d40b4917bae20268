"""The members' weights, fitted to predictions for rows that those members had never seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from widekern._types import Array

_WEIGHT_SPREAD = 0.15
_SOFTNESSES = np.array([0.03, 0.1, 0.3])
_LINK_SPREAD, _CONFIDENCE_SPREAD, _BIAS_SPREAD = 0.25, 5.0, 2.0  # of each weight, of their sum, and of each bias
_LEAST_WEIGHT = 0.01
_MOST_NUMBERS = 2**23


def _effective_variance(errors: Array) -> float:
    """Return the variance of the noise as it bears on the weights, given errors that are indexed [row, member].

    A row counts for as much as the good members differ there, and that is often where the noise is largest.
    """
    sizes = np.mean(errors**2, axis=0) + 1e-30
    shares = (sizes.min() / sizes) ** 2
    combined = np.average(errors, axis=1, weights=shares)
    differences = (errors - combined[:, None]) ** 2 @ shares + 1e-30
    return float(max(sizes.min(), np.average(combined**2, weights=differences)))


def regression_weights(outputs: Array, targets: Array) -> Array:
    """Return non-negative weights that sum to 1, for predictions that are indexed [member, row].

    The members' errors are much alike, so a prior around equal weights keeps a few hundred rows from choosing one.
    """
    errors, count = (outputs - targets).T, len(outputs)
    heavy = 1e3 * np.sqrt(len(targets))  # the equation that holds the total at 1
    system = np.vstack(
        [errors / _effective_variance(errors) ** 0.5, np.eye(count) / _WEIGHT_SPREAD, np.full(count, heavy)]
    )
    wanted = np.r_[np.zeros(len(targets)), np.full(count, 1 / count / _WEIGHT_SPREAD), heavy]
    weights = optimize.nnls(system, wanted, maxiter=100 * count)[0]
    weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
    return np.asarray(weights / weights.sum())


def by_class(outputs: Array) -> Array:
    """Return outputs with an entry for each class on their last axis. Two classes share one output."""
    return np.concatenate([1 - outputs, outputs], axis=-1) if outputs.shape[-1] == 1 else outputs


def _evidence(outputs: Array, logistic: bool) -> Array:
    """Return logarithms of the members' estimates of the probabilities, indexed [member, softness, row, class].

    A least-squares estimate can be 0 or less, so it is first bent upwards there, to several degrees.
    """
    scaled = by_class(outputs)[:, None] / _SOFTNESSES[:, None, None]
    logs = np.where(scaled < -20, scaled, np.log(np.logaddexp(0, np.maximum(scaled, -20))))
    if logistic:
        logs[0] = np.log(by_class(outputs[0]).clip(1e-6))
    return np.asarray(logs)


@dataclass
class Link:
    """The probabilities of classes: the softmax of a weighted sum of the members' log estimates, and a bias."""

    weights: Array
    """Indexed [member, softness]."""
    biases: Array
    logistic: bool
    """Whether the first member's outputs are true probabilities."""

    @classmethod
    def of(cls, outputs: Array, labels: Array, logistic: bool) -> Link:
        """Maximise the likelihood of the labels, under weak priors."""
        n_members, _, n_classes = by_class(outputs[:, :1]).shape
        rows = slice(_MOST_NUMBERS // (n_members * len(_SOFTNESSES) * n_classes) + 1)
        logs, labels = _evidence(outputs[:, rows], logistic), labels[rows]
        count, chosen = n_members * len(_SOFTNESSES), (np.arange(len(labels)), labels)
        logs = logs.reshape(count, -1)
        centre = np.r_[np.full(count, 1 / count), np.zeros(n_classes)]
        precision = np.linalg.inv(np.eye(count) * _LINK_SPREAD**2 + (_CONFIDENCE_SPREAD / count) ** 2)

        def loss(vector: Array) -> tuple[float, Array]:
            log_p = special.log_softmax((vector[:count] @ logs).reshape(-1, n_classes) + vector[count:], axis=1)
            pulls, prior = np.exp(log_p), np.r_[precision @ (vector - centre)[:count], vector[count:] / _BIAS_SPREAD**2]
            pulls[chosen] -= 1
            value = prior @ (vector - centre) / 2 - log_p[chosen].sum()
            return value / len(labels), (np.r_[logs @ pulls.ravel(), pulls.sum(axis=0)] + prior) / len(labels)

        bounds = [(0, None)] * count + [(None, None)] * n_classes
        best = optimize.minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100}).x
        return cls(best[:count].reshape(n_members, -1), best[count:], logistic)

    def probabilities(self, outputs: Array) -> Array:
        """Return the probabilities, given outputs that are indexed [member, row, output]."""
        logits = np.tensordot(self.weights, _evidence(outputs, self.logistic), 2) + self.biases
        return np.asarray(special.softmax(logits, axis=1))
