"""Record what a release saves, predicts and offers, so that tests can hold later versions to it.

    git worktree add ../release RELEASE
    PYTHONPATH=../release/src python tools/pin_release.py tests/data/release-NAME

The folder gets a model file for each case in `tests/released_models.py`, `models.json` with what each model predicted,
and `signatures.json` and `flags.json`. A folder that has been committed is never written again.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np

import widekern as wk

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import public_surface
import released_models


def write_json(path, entries):
    """Write a dictionary with one entry on each line."""
    lines = [
        f"{json.dumps(name)}: {json.dumps(value, default=lambda item: np.asarray(item).tolist())}"
        for name, value in entries.items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True)
    warnings.simplefilter("ignore")
    observed = {}
    for name, case in released_models.CASES.items():
        model = case.build()
        wk.save(model, folder / f"{name}.wk")
        observed[name] = released_models.observations(model, case.new)
    evidence = wk.evidence(released_models.with_priors(), n_samples=2000)
    observed["gp-priors"]["evidence"] = [evidence.log_evidence, evidence.error]
    write_json(folder / "models.json", observed)
    write_json(folder / "signatures.json", public_surface.signatures())
    write_json(folder / "flags.json", public_surface.flags())


if __name__ == "__main__":
    main()
