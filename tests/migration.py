"""The translations in the guide from Neural Tangents, and the values that their cells are run with.

Both libraries' environments import this module, so it needs NumPy alone.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

GUIDE = (Path(__file__).parent.parent / "docs" / "from-neural-tangents.md").read_text(encoding="utf-8")
ARCHITECTURES = "Layers", "Activations"  # the sections whose cells are layers rather than whole expressions
N_FEATURES, WIDTH, N_OUTPUTS = 3, 64, 2


class Row(NamedTuple):
    section: str
    theirs: str
    ours: str
    notes: str

    @property
    def tolerance(self):
        stated = re.search(r"agree to ([\d.e-]*\d)", self.notes)
        return float(stated[1]) if stated else 1e-8


def rows():
    """Return each row of the tables that have code on both sides."""
    found = []
    for section in GUIDE.split("\n## ")[1:]:
        title, *lines = section.splitlines()
        if "| Neural Tangents | widekern | Notes |" in lines:
            cells = [line.split("|")[1:-1] for line in lines if line.startswith("|")][2:]
            found += [Row(title, theirs.strip(" `"), ours.strip(" `"), notes) for theirs, ours, notes in cells]
    return found


def program(language):
    """Run the page's example in this language, and return its two predictions."""
    namespace = {}
    exec(re.search(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)[1], namespace)
    return [*namespace["bayesian"], *namespace["trained"]]


def values():
    """Return the names that both sides of a row may use. No two numbers are equal, so that a swap would show."""
    draw = np.random.RandomState(0).standard_normal  # Unlike a Generator's, its stream never changes.
    names = {"W_std": 1.3, "b_std": 0.4, "a": 0.7, "b": 0.6, "c": 0.3, "alpha": 0.2, "gamma": 0.8, "keep": 0.75}
    names |= {"width": WIDTH, "heads": 4, "size": (3, 2), "strides": (2, 1), "n_samples": 200}
    names |= {"diag_reg": 0.05, "learning_rate": 0.25, "momentum": 0.9, "t": np.array([3.0, 40.0])}
    names |= {"n_outputs": N_OUTPUTS, "one_hot": np.eye(N_OUTPUTS)[[0, 1, 1, 0, 1]], "np": np}
    shapes = {"x1": 4, "x2": 2, "X": 5, "X_test": 3}
    names |= {name: draw((n, N_FEATURES)) for name, n in shapes.items()}
    names |= {name: draw((n, N_OUTPUTS)) for name, n in {"y": 5, "f_train": 5, "f_test": 3, "vector": 2}.items()}
    names["padded"] = draw((3, 5, 2)) * (np.arange(5) < [[5], [2], [4]])[:, :, None]
    names["nodes"], names["adjacencies"] = draw((3, 5, 2)), np.maximum(draw((3, 5, 5)), 0)
    names["images"], names["volumes"] = draw((3, 5, 4, 2)), draw((3, 3, 2, 3, 2))
    shapes = (N_FEATURES, WIDTH), (WIDTH,), (WIDTH, N_OUTPUTS), (N_OUTPUTS,)
    return names | {name: [draw(shape) for shape in shapes] for name in ("weights", "new_weights")}


def inputs_for(row, names):
    """Return the two sets of examples that a row's layers are given."""
    if "Rectified" in row.theirs:
        return names["x1"], names["x2"]
    kinds = {"Aggregate": "nodes", r"Attention|\(3,\)": "padded", r"\(2, 2, 2\)": "volumes", "": "images"}
    return next(names[kind] for pattern, kind in kinds.items() if re.search(pattern, row.theirs)), None


def leaves_pixels(row):
    return not re.search(r"Global\w+Pool|Flatten|Rectified", row.theirs)
