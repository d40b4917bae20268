"""Time and peak memory of `widekern predict` on a table, and on one with ten times the rows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import header, row


def write(path, rows):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("a,b,c,y\n")
        for X in (rng.uniform(size=(200, 3)) for _ in range(rows // 200)):
            np.savetxt(
                file, np.column_stack([X, np.sin(6 * X).sum(axis=1) + 0.1 * rng.standard_normal(200)]), "%.5f", ","
            )


with tempfile.TemporaryDirectory() as name:
    table, model, out = (Path(name, file) for file in ("table.csv", "model.wk", "out.csv"))
    command = [sys.executable, "-m", "widekern"]
    write(table, 200)
    subprocess.run([*command, "fit", table, "--target", "y", "--out", model], capture_output=True, check=True)
    header("Rows", "Seconds", "Peak MB")
    for rows in 200, 200_000, 2_000_000:
        write(table, rows)
        start = time.perf_counter()
        with subprocess.Popen([*command, "predict", model, table, "--out", out]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        row(
            f"{rows:,}",
            time.perf_counter() - start,
            round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)),
        )
