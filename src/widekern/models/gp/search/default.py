"""The default model of a large series or map: the smoothness, the scales and the trend that the likelihood prefers.

The candidates are ranked on samples of the rows, by Schwarz's criterion. A trend's coefficients are integrated out, so
its likelihood has already paid for them.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from widekern._progress import track
from widekern.kernels import Kernel
from widekern.kernels.nesting import nested, within
from widekern.models.gp.designs.design import Design
from widekern.models.gp.protocols import MarginalLikelihood
from widekern.models.gp.search.fitting import SearchSettings
from widekern.models.gp.search.stages import Ascent, stage_rows, stages_of

SMOOTHNESSES = 0.5, 1.5, 2.5
_HOPELESS = 25.0  # nats behind on the first sample, beyond which a candidate is not tried on the second
_SPLITS = ((0.5, 8.0), (0.5, 0.7)), ((1.0, 1.5), (0.05, 0.15))  # each term's factors on the variance and the lengths


class Choice(NamedTuple):
    """The winning candidate."""

    design: Design
    kernel: Kernel
    """The user's kernel, before any fit."""
    values: dict[str, Any]
    """Its hyperparameters as fitted on a sample."""


class _Candidate(NamedTuple):
    design: Design
    smoothnesses: tuple[float, ...]
    kernel: Kernel
    ascent: Ascent


def _split(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return starts for a sum of two terms, given the fit of one: with a longer scale, and with a shorter one.

    Terms that start alike would stay alike.
    """
    own = within("kernel", values)

    def term(prefix: str, variance: float, length: float) -> dict[str, Any]:
        factors = {"value": variance, "length_scale": length, "time_scale": length}
        return nested(prefix, {name: value * factors[name.rpartition("__")[2]] for name, value in own.items()})

    return [{**values, **term("kernel__k1", *long), **term("kernel__k2", *short)} for long, short in _SPLITS]


class _Contest:
    """Candidates, each fitted on the first sample and, if it has a chance, on the second."""

    def __init__(
        self,
        marginals: Mapping[Design, MarginalLikelihood],
        inputs: Callable[[Design, Kernel], tuple[Kernel, dict[str, Any]]],
        kernel_of: Callable[[float], Kernel],
        settings: SearchSettings,
    ) -> None:
        samples = stage_rows(next(iter(marginals.values())), settings.random)
        self._stages = {design: stages_of(marginal, samples)[:2] for design, marginal in marginals.items()}
        self._inputs = inputs
        self._kernel_of = kernel_of
        self._settings = settings
        self._first_score = math.inf
        self._finalists: list[_Candidate] = []

    def _score(self, candidate: _Candidate, stage: int) -> float:
        best, n = candidate.ascent.best, len(self._stages[candidate.design][stage].data.X)
        return best.cost + len(best.point) * math.log(n) / 2

    def _explored(self, design: Design, smoothnesses: tuple[float, ...]) -> _Candidate:
        first = self._stages[design][0]
        kernel = reduce(operator.add, map(self._kernel_of, smoothnesses))
        ascent = Ascent(first, *self._inputs(design, kernel))
        if len(smoothnesses) == 1:
            ascent.explore(self._settings.n_restarts, self._settings.random)
        else:
            single = self._best(own for own in self._finalists if len(own.smoothnesses) == 1)
            ascent.explore_from(_split(single.ascent.values))
        ascent.polish(first, is_last=False)
        return _Candidate(design, smoothnesses, kernel, ascent)

    def enter(self, entries: Iterable[tuple[Design, tuple[float, ...]]]) -> _Candidate:
        """Add candidates, and return the best of all so far."""
        candidates = [self._explored(*entry) for entry in entries]
        scores = [self._score(candidate, 0) for candidate in candidates]
        self._first_score = min(self._first_score, *scores)
        for candidate, score in zip(candidates, scores, strict=True):
            if score <= self._first_score + _HOPELESS:
                for marginal in self._stages[candidate.design][1:]:
                    candidate.ascent.polish(marginal, is_last=False)
                self._finalists.append(candidate)
        return self._best(self._finalists)

    def _best(self, candidates: Iterable[_Candidate]) -> _Candidate:
        return min(candidates, key=lambda candidate: self._score(candidate, -1))


def choose_model(
    marginals: Mapping[Design, MarginalLikelihood],
    inputs: Callable[[Design, Kernel], tuple[Kernel, dict[str, Any]]],
    kernel_of: Callable[[float], Kernel],
    settings: SearchSettings,
) -> Choice:
    """Choose the smoothness, then among the designs, and last whether a second scale helps.

    The designs differ only in their prior mean, and the simplest comes first. `inputs` turns a design and the user's
    kernel into what a search takes, and `kernel_of` gives the default kernel of a smoothness.
    """
    plain, *with_trends = marginals
    with track("Choosing the smoothness and the trend"):
        contest = _Contest(marginals, inputs, kernel_of, settings)
        best = contest.enter((plain, (nu,)) for nu in SMOOTHNESSES)
        for design in with_trends:
            best = contest.enter([(design, best.smoothnesses)])
            if best.design is design:  # the trend may have been what made the function look smooth
                best = contest.enter((design, (nu,)) for nu in SMOOTHNESSES if (nu,) != best.smoothnesses)
        pairs = {(SMOOTHNESSES[-1], *best.smoothnesses), (SMOOTHNESSES[0], SMOOTHNESSES[1])}
        best = contest.enter((best.design, pair) for pair in sorted(pairs))
        long, *short = best.smoothnesses
        if short and long == SMOOTHNESSES[-1] > short[0]:  # two scales make one term look rougher than either is
            best = contest.enter([(best.design, (long, short[0] + 1))])
        # The long scale may be all the trend there is. A map keeps its trend, since its sample is a few small patches,
        # which cannot tell the two apart.
        if best.design is not plain and len(best.smoothnesses) > 1 and plain.X.shape[1] == 1:
            best = contest.enter([(plain, best.smoothnesses)])
    return Choice(best.design, best.kernel, best.ascent.values)
