"""widekern works where neither its own folder nor the home folder can be written, as in many containers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

import widekern as wk
from widekern.compute import jit


def test_a_loop_compiles_without_a_cache(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])

    def double(values):
        for index in range(len(values)):
            values[index] *= 2

    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(double)
    values, double.__module__ = np.arange(3.0), jit.__name__  # A loop's name includes a digest of its module.
    jit.loop(lambda number: (jit.write(number, 1),))(double)(values)
    assert list(values) == [0, 2, 4]


@pytest.mark.slow
def test_the_commands_run(tmp_path):
    # Permissions do not bind the superuser, so a file stands wherever a cache's folder would have to be made.
    package = tmp_path / "site" / "widekern"
    shutil.copytree(Path(wk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}

    def run(*arguments):
        command = [sys.executable, "-m", "widekern", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    x = np.linspace(0, 3, 30)
    table = np.column_stack([x, np.sin(x) + 0.05 * np.cos(40 * x)])
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="x,y", comments="")
    fitted = run("fit", "table.csv", "--target", "y", "--kernel", "rbf", "--plot", "fit.png", "--out", "model.wk")
    assert fitted.returncode == 0, fitted.stderr
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert np.abs(wk.load(tmp_path / "model.wk").predict({"x": x}) - np.sin(x)).max() < 0.1

    refused = run("download", "mnist", "--mirror", (tmp_path / "mirror").as_uri())
    assert refused.returncode == 2
    assert str(tmp_path / "home") in refused.stderr
