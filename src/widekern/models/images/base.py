"""What the image classifier and the image regressor share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice, check_integer, check_positive
from widekern._errors import InputError
from widekern._progress import track
from widekern._state import State
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, tiles
from widekern.gram.resources import Resources
from widekern.models.images.embedding import Embedding
from widekern.models.images.held_out import Probes
from widekern.models.images.kernel import MirroredGaussian
from widekern.models.images.preparation import Images, PixelScale, as_images, chosen, typical_size
from widekern.models.images.recipes import EFFORTS, candidates
from widekern.models.images.selection import SHARPNESS, Choice, Trial
from widekern.models.resources import ResourceMixin
from widekern.models.sketch.streaming import stream_features
from widekern.solvers import Problem, Report, Settings
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.iterative import IterativeSolver
from widekern.solvers.problem import cross_job
from widekern.solvers.report import warn_if_short

STATE_VERSION = 1
_FEWEST_IMAGES = 2
_SCALE_IMAGES = 200
_DIRECT_ROWS = 12_000  # up to which a factorisation in float32 is cheaper than iterating with many probes
_MAX_ITER = 500
_BYTES_PER_COMPONENT = 16  # of the budget, for each image: two copies in float32, and as much again for the solve
_LONGEST_BAND = 10_000  # of images to predict at a time


class ImageModel(ResourceMixin):
    """Kernel ridge regression on an embedding of the images."""

    _tolerance: float
    left_out_predictions_: Array

    def __init__(
        self,
        effort: str = "default",
        *,
        random_state: Any = 0,
        memory_limit: MemoryLimit = None,
        client: Any = None,
        device: str = "cpu",
    ) -> None:
        self.effort = effort
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.client = client
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "report_")

    def _resources(self) -> Resources:
        return Resources(self.memory_limit, client=self.client, device=self.device)

    def _feature_resources(self) -> Resources:
        """Return the resources for the convolutions, which never run on the GPU."""
        return Resources(self.memory_limit, client=self.client)

    def _training_images(self, X: ArrayLike, y: ArrayLike) -> Images:
        """Forget the last fit, and check the settings and the images."""
        self.__dict__.pop("report_", None)
        check_choice("effort", self.effort, EFFORTS)
        self._resources()
        images = as_images(X)
        if np.shape(y)[:1] != (len(images),):
            raise InputError(f"there are {len(images):,} images, but y has the shape {np.shape(y)}")
        if len(images) < _FEWEST_IMAGES:
            raise InputError(f"a fit needs at least {_FEWEST_IMAGES} images")
        return images

    def _fit(self, images: Images, targets: Array, loss: Callable[[Array, Array], Array]) -> tuple[Array, Report]:
        """Fit centred targets. Return the leave-one-out predictions of `left_out_rows_`, and the report.

        `loss` takes some rows and their leave-one-out predictions, and gives the loss in each row.
        """
        n, effort, resources = len(images), EFFORTS[self.effort], self._feature_resources()
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        order = random.permutation(n)
        some = order[: min(effort.trial_images, int((resources.budget / 64) ** 0.5) + _FEWEST_IMAGES)]
        sample = chosen(images, some)
        self._scale = PixelScale.of(sample[:_SCALE_IMAGES])
        size = typical_size([image.shape[:2] for image in sample])
        self.image_shape_ = (round(size[0]), round(size[1]), len(self._scale.background))
        self.n_images_ = n
        trial = Trial(sample, self._scale, targets[some], partial(loss, some))
        choice = trial.choose(candidates(size, n, effort), n, resources.here(), random)
        del trial

        self._embed(images, order, choice, resources, random)
        self._kernel = MirroredGaussian(SHARPNESS, self._embedding.n_even, choice.mirroring)
        left_out, report = self._solve(targets[order], choice.ridge, random)
        report.update(
            architecture=choice.recipe.name,
            working_size="{} x {}".format(*choice.recipe.size),
            mirroring=choice.mirroring,
            ridge=choice.ridge,
            n_landmarks=sum(width.landmarks for width in self._embedding.widths),
            n_components=self._rows.shape[1],
            n_left_out=len(left_out),
        )
        self.left_out_rows_ = order[: len(left_out)]
        return left_out, report

    def _embed(
        self, images: Images, order: Array, choice: Choice, resources: Resources, random: np.random.Generator
    ) -> None:
        """Fit the chosen architecture at its full width, and keep the rows of the images in this order."""
        n, effort = len(images), EFFORTS[self.effort]
        self._embedding = choice.recipe.embedding(self.image_shape_[2], n, effort)
        pixel_bytes = 2 * n * math.prod(self._embedding.sketch.shape)
        memory.require(2 * pixel_bytes, resources.budget, f"a copy of {n:,} images", "fit fewer images")
        prepared = self._scale.prepared(images, choice.recipe.size)[order]
        count = min(choice.recipe.components(n, effort), resources.budget // (_BYTES_PER_COMPONENT * n))
        resources, symmetric = resources.less(pixel_bytes), choice.mirroring > 0
        self._rows = self._embedding.fit_transform(prepared, count, resources, random, symmetric=symmetric)

    def _solve(self, targets: Array, ridge: float, random: np.random.Generator) -> tuple[Array, Report]:
        """Find the coefficients. Return the leave-one-out predictions of the first rows, and the report."""
        n, resources = len(targets), self._resources().less(self._rows.nbytes)
        probes = Probes.for_rows(n, resources.budget, random)
        problem = Problem.of(self._kernel, self._rows, resources)
        settings = Settings(targets.shape[1] + probes.columns, "float32")
        is_direct = n <= _DIRECT_ROWS and CholeskySolver().fits(problem, settings)
        solver = CholeskySolver() if is_direct else IterativeSolver()
        solver.check(problem, settings)
        system = solver.prepare(problem, ridge, settings)
        solution, report = system.solve(probes.beside(targets), self._tolerance, _MAX_ITER)
        warn_if_short(report, self._tolerance, _MAX_ITER, adjustable=False)
        self._coefficients = np.ascontiguousarray(solution[:, : targets.shape[1]])
        return probes.left_out_predictions(targets, solution, ridge), report

    def _scores(self, X: ArrayLike) -> Array:
        """Predict the centred targets, for a band of images at a time."""
        check_is_fitted(self)
        images, channels = as_images(X), self.image_shape_[2]
        if images[0].shape[2] != channels:
            raise InputError(f"the model is for images with {channels} channels, but these have {images[0].shape[2]}")
        self._scale.warn_if_unlike(list(images[:: -(-len(images) // _SCALE_IMAGES)]))
        for_features, for_kernel = self._feature_resources(), self._resources()
        each = 4 * self._rows.shape[1] + 2 * math.prod(self._embedding.sketch.shape)
        longest = max(min(_LONGEST_BAND, for_features.budget // (4 * each)), 1)
        scores = np.empty((len(images), self._coefficients.shape[1]))
        with track("Predicting") as update:
            for band in tiles.split(len(images), longest):
                prepared = self._scale.prepared(images[band], self._embedding.size)
                rows, held = np.empty((len(prepared), self._rows.shape[1]), np.float32), each * len(prepared)
                stream_features(self._embedding, prepared, rows, for_features.less(held))
                job = cross_job(self._kernel, rows, self._rows, np.float32, for_kernel, held)
                scores[band] = job.product(self._coefficients)
                update(band.stop / len(images))
        return scores

    def _saved(self, **own: Any) -> State:
        entries = {
            "background": self._scale.background,
            "spread": self._scale.spread,
            "sharpness": self._kernel.sharpness,
            "mirroring": self._kernel.mirroring,
            "rows": self._rows,
            "coefficients": self._coefficients,
            "image_shape": list(self.image_shape_),
            "left_out_rows": self.left_out_rows_,
            "left_out_predictions": self.left_out_predictions_,
            "report": dict(self.report_),
        }
        return State(STATE_VERSION, entries | self._embedding.entries() | own)

    def _load(self, state: State, n_outputs: int) -> None:
        self._embedding = Embedding.restored(state)
        self._scale = PixelScale(state.take_floats("background"), state.take("spread", float))
        sharpness, mirroring = state.take("sharpness", float), state.take("mirroring", float)
        check_positive("spread", self._scale.spread)
        check_positive("sharpness", sharpness)
        check_positive("mirroring", mirroring, zero=True)
        self._kernel = MirroredGaussian(sharpness, self._embedding.n_even, mirroring)
        self._rows, self._coefficients = state.take_floats("rows"), state.take_floats("coefficients")
        if self._rows.shape[1:] != self._embedding.matrix.shape[1:] or not self._rows.size:
            raise ValueError("its training rows do not match its principal components")
        if self._coefficients.shape != (len(self._rows), n_outputs):
            raise ValueError("its coefficients do not match its training rows")
        self.image_shape_, self.n_images_ = tuple(state.take("image_shape", list)), len(self._rows)
        for length in self.image_shape_:
            check_integer("the length of an axis", length, 1)
        if not self._scale.background.shape == self.image_shape_[2:] == self._embedding.sketch.shape[2:]:
            raise ValueError("its background does not match its channels")
        self.left_out_rows_ = rows = state.take("left_out_rows", np.ndarray)
        self.left_out_predictions_ = state.take_floats("left_out_predictions")
        are_rows = rows.dtype.kind == "i" and rows.ndim == 1 and 0 <= rows.min() <= rows.max() < self.n_images_
        if not are_rows or self.left_out_predictions_.size != len(rows) * n_outputs:
            raise ValueError("its leave-one-out predictions do not match its training rows")
        self.report_ = Report(**state.take("report", dict))
