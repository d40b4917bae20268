"""A Myrtle-5 Gram matrix on one and on two single-threaded Dask workers, and what that implies for CIFAR-10."""

import logging
from contextlib import ExitStack
from functools import partial

import numpy as np
from distributed import Client, LocalCluster

from common import best_time, header, row
from widekern import kernels

CIFAR_ENTRIES = 50_000 * 50_001 // 2 + 10_000 * 50_000
X, KERNEL = np.random.default_rng(0).standard_normal((128, 32, 32, 3), np.float32), kernels.myrtle5()


def start(stack, workers):
    settings = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    client = stack.enter_context(Client(stack.enter_context(LocalCluster(n_workers=workers, **settings))))
    for dtype in np.float32, np.float64:
        client.run(partial(KERNEL, X[:1].astype(dtype)))  # loads the compiled loops
    return client


if __name__ == "__main__":
    with ExitStack() as stack:
        one, two = start(stack, 1), start(stack, 2)
        turns = [[best_time(partial(KERNEL, X, client=client), 1) for client in (one, two)] for _ in range(3)]
        header("One worker, s", "Two workers, s", "Speed-up")
        for alone, shared in turns:
            row(alone, shared, alone / shared)
        print()
        header("Estimate for CIFAR-10", "ms of a core per entry", "Core hours", "Hours on 64 cores", "Hours on 1,024")
        for dtype in "float32", "float64":  # a large Gram matrix is nearly all tiles off its diagonal
            rate = 2 * best_time(partial(KERNEL, X.astype(dtype), X[:64].astype(dtype), client=two), 1) / (len(X) * 64)
            hours = rate * CIFAR_ENTRIES / 3600
            row(dtype, 1e3 * rate, round(hours), hours / 64, hours / 1024)
