"""`widekern fit` and `widekern demo`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern.cli import arrays, console, images, resources
from widekern.cli.options import LOGISTIC_SOLVERS, FitOptions, Request, is_table
from widekern.cli.outputs import check_outputs
from widekern.io.datasets import Split
from widekern.models.gp.inference.selection import gp_solver_names
from widekern.solvers.low_rank import LowRankSolver


def _with_solver_checked(options: FitOptions) -> FitOptions:
    """Return the options with the solver's name as the registry spells it."""
    known = {name.lower(): name for name in ("auto", *gp_solver_names(), *LOGISTIC_SOLVERS)}
    solver = known.get(options.solver.lower())
    if solver is None:
        raise InputError(f"there is no solver named {options.solver!r}; choose from {', '.join(known.values())}")
    if options.n_landmarks is None:
        return options._replace(solver=solver)
    if solver not in ("auto", LowRankSolver.name):
        raise InputError(f"--n-landmarks is for --solver {LowRankSolver.name}, not {solver}")
    return options._replace(solver=LowRankSolver.name)


def run_fit(request: Request) -> dict[str, Any]:
    """Fit the model that suits the kind of data, and return its summary."""
    outputs = {"--out": request.out, "--plot": request.table.plot}
    check_outputs(outputs, [request.data, request.test], [request.options.kernel])
    request = request._replace(options=_with_solver_checked(request.options))
    with resources.place(request.resources) as place:
        if is_table(request.data):
            from widekern.cli.tables import fit_table

            return fit_table(request, place)
        arrays.check_no_table_options(request.table._replace(plot=None, seed=0))
        train, test = arrays.read_splits(request)
        if images.wants_image_model(train, request):
            return images.fit_images(train, test, request, place)
        result = arrays.fit_arrays(train, test, request, place)
        images.note_passed_over(train, request)
        return result


def run_demo() -> dict[str, Any]:
    """Fit three quarters of scikit-learn's digits, and return the summary with the error on the others."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    held_out = np.random.default_rng(0).permutation(len(digits.target)) % 4 == 0
    console.say("Classifying scikit-learn's 8 x 8 handwritten digits with an infinitely wide two-layer network.")
    train = Split(digits.images[~held_out], digits.target[~held_out])
    test = Split(digits.images[held_out], digits.target[held_out])
    return arrays.fit_arrays(train, test, Request(Path("digits"), options=FitOptions(kernel="stochastic")), place={})
