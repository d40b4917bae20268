"""What the ridge models and the paper's learners share: a prediction is one weighted sum of kernels."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from widekern._checks import check_choice
from widekern._state import State
from widekern._types import Array
from widekern.models.base import KernelModel


class KernelExpansion(KernelModel):
    """A model whose function is sum_i dual_coef_[i] kernel(x, X_train_[i]), with the kernel computed in `dtype_`."""

    dtype_: str
    n_iter_: int

    def _sums(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self._weighted_sum(X, self.dtype_)

    def _common_state(self) -> dict[str, Any]:
        return super()._common_state() | {"dtype_": self.dtype_, "n_iter_": self.n_iter_}

    def _load_common_state(self, state: State) -> None:
        super()._load_common_state(state)
        self._check_arrays(self.kernel_, len(self.X_train_))
        self.dtype_ = state.take("dtype_", str)
        self.n_iter_ = state.take("n_iter_", int)
        check_choice("dtype_", self.dtype_, ("float32", "float64"))
