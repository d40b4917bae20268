"""`widekern compare`."""

from __future__ import annotations

from typing import Any

import numpy as np

from widekern.cli import console, outputs, reading, resources
from widekern.cli.kernel_spec import kernel_from, spec_text
from widekern.cli.options import Request, is_table
from widekern.cli.tables import table_model
from widekern.io.datasets import Dataset
from widekern.models.choice import SEARCH_ROWS
from widekern.models.gp.evidence import Comparison
from widekern.models.gp.inference.selection import LINEAR_TIME
from widekern.models.tables.frames import length


def run_compare(request: Request, kernels: list[str]) -> Comparison:
    """Rank the kernels that these values of `--kernel` describe, or else the usual ones."""
    options = request.table
    outputs.check_outputs({"--plot": options.plot}, [request.data], kernels)
    if is_table(request.data):
        table, file = reading.read_training_table(request.data, options)
        categories = file.categorical
    else:
        X, y = Dataset(request.data).split("train", need_targets=True)
        table = {f"x{k}": values for k, values in enumerate(X.reshape(len(X), -1).T)} | {"y": np.asarray(y)}
        options = options._replace(target="y")
        categories = []
    memory_limit = resources.room(request.resources.memory_limit)
    chosen = {name: getattr(request.options, name) for name in ("task", "likelihood", "mean")}
    settings = request.options.learner_settings() or None
    model = table_model(table, options, categories, memory_limit=memory_limit, settings=settings, **chosen)
    rivals = {kernel: kernel_from(kernel) for kernel in kernels}
    # All must see the inputs in the same units.
    if options.lonlat or any(isinstance(rival, str) for rival in rivals.values()):
        rivals = {kernel: spec_text(kernel) for kernel in kernels}
    with console.interruptible():
        comparison = model.compare(table, rivals)
    fitted = comparison.evidences[comparison.best].model
    if fitted.report_.solver in LINEAR_TIME and (settings or len(fitted.X_train_) > SEARCH_ROWS):
        console.say(f"Compared on all {len(fitted.X_train_):,} rows, by the {fitted.report_.solver} solver.")
    elif length(table) > SEARCH_ROWS:
        console.say(f"Compared on a sample of {SEARCH_ROWS:,} rows. For all rows of a series or a map, see --solver.")
    if options.plot is not None:
        from widekern.plots import model_evidence

        outputs.draw(model_evidence(comparison), options.plot)
    return comparison


def describe_comparison(comparison: Comparison) -> dict[str, Any]:
    """Return the ranking as `--json` prints it."""
    models = [
        {
            "kernel": name,
            "log_evidence": evidence.log_evidence,
            "error": evidence.error,
            "probability": comparison.probabilities[name],
            "priors": evidence.priors,
        }
        for name, evidence in comparison.evidences.items()
    ]
    return {"models": models}
