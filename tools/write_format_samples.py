"""Write a few of the pinned models in the present version of the file format, as `tests/data/format-N-*.wk`.

    python tools/write_format_samples.py

It also writes the models of `tests/stored_states.py`, with their answers.

Run it while that version is still being developed. Once a release has written the version, its samples must stay as
they are, and a class whose state changes takes a new `state_version`.
"""

import sys
from pathlib import Path

import numpy as np

import widekern as wk
from widekern.io.model_file import VERSION

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import stored_states
from helpers import DATA
from released_models import CASES

SAMPLES = [
    "gp-classifier-cholesky",
    "gp-outputs-low-rank",
    "gp-systematics",
    "logistic",
    "passive-aggressive-partial",
    "ridge-cholesky",
    "ridge-classifier-low-rank",
    "table-gp",
    "table-logistic-classes",
]

for name in SAMPLES:
    # Each sample must predict what the release did, so a model that depends on a search is converted, not refitted.
    model = CASES[name].build() if CASES[name].determined else wk.load(DATA / "release-0.1.0" / f"{name}.wk")
    wk.save(model, DATA / f"format-{VERSION}-{name}.wk")

stored_states.FOLDER.mkdir(exist_ok=True)
for name, make in stored_states.MAKERS.items():
    wk.save(model := make(), stored_states.FOLDER / f"{name}.wk")
    np.savetxt(stored_states.FOLDER / f"{name}.txt", stored_states.answers(name, model))
