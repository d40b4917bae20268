"""A Myrtle-5 Gram matrix on one and on two single-threaded Dask workers, and what that implies for CIFAR-10."""

import argparse
import logging
from functools import partial

import numpy as np
from distributed import Client, LocalCluster

from common import best_time, header, row
from widekern import kernels

CIFAR_ENTRIES = 50_000 * 50_001 // 2 + 10_000 * 50_000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=256)
    n = parser.parse_args().images
    X, kernel, seconds = np.random.default_rng(0).standard_normal((n, 32, 32, 3), np.float32), kernels.myrtle5(), {}
    header("Workers", "Seconds", "Speed-up")
    for workers in 1, 2:
        settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
        with LocalCluster(n_workers=workers, **settings) as cluster, Client(cluster) as client:
            client.run(partial(kernel, X[:1], X[:1]))  # loads the compiled loops
            seconds[workers] = best_time(partial(kernel, X, client=client), repeats=1)
            row(workers, seconds[workers], seconds[1] / seconds[workers])
            if workers == 2:  # a large Gram matrix is nearly all tiles off its diagonal
                rates = {
                    dtype: 2
                    * best_time(partial(kernel, X[:192].astype(dtype), X[-96:].astype(dtype), client=client), 1)
                    / (192 * 96)
                    for dtype in ("float32", "float64")
                }
    print()
    header("Estimate for CIFAR-10", "ms of a core per entry", "Core hours", "Hours on 64 cores", "Hours on 1,024")
    for dtype, rate in rates.items():
        hours = rate * CIFAR_ENTRIES / 3600
        row(dtype, 1e3 * rate, round(hours), hours / 64, hours / 1024)
