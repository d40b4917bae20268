"""The kernel and the scaling that the commands choose for arrays. `fit` and `gram` must agree, to share a cache."""

from typing import Any, NamedTuple

from widekern import kernels
from widekern._types import Array
from widekern.cli.kernel_spec import make_kernel, read_spec
from widekern.cli.options import FitOptions
from widekern.models.scaling import ZCA, InputScaler, looks_like_images
from widekern.models.tables.targets import is_classification

_ZCA_IMAGES = 10_000  # with fewer, the covariance is noisy and gets more regularisation


class Recipe(NamedTuple):
    kernel: kernels.Kernel | None
    scaler: Any
    """Unfitted, or None."""
    classify: bool


def recipe(X: Array, y: Array | None, options: FitOptions) -> Recipe:
    images = looks_like_images(X)
    if y is None:
        classify = images if options.task == "auto" else options.task == "classification"
    else:
        classify = is_classification(y, options.task, images=images)
    spec = options.kernel or ("stochastic" if images else None)
    name, parameters = read_spec(spec) if spec else (None, {})
    kernel = make_kernel(name, parameters, bias=not (images and classify)) if name else None
    scale = options.scale
    if scale == "auto":
        usual = "unit" if images and classify else "global" if images or name == "brownian" else "standard"
        scale = "max" if name == "convnet" else usual
    return Recipe(kernel, None if scale == "none" else _scaler(scale, kernel, X), classify)


def _scaler(scale: str, kernel: kernels.Kernel | None, X: Array) -> Any:
    if scale == "zca":
        return ZCA(max(1.0, _ZCA_IMAGES / len(X)))
    averaging = isinstance(kernel, kernels.NNGP | kernels.NTK | kernels.Network)  # these start from x.y / d
    return InputScaler(scale, X[0].size ** 0.5 if averaging and scale != "max" else 1.0)
