"""The split and the scores that every learner in `tables.py` shares. Peers run this too, so it needs only pandas."""

import json
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from common import peak_gigabytes

MOST_TEST_ROWS = 5000


class Split(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    classify: bool


def read_split(path, task, most_rows):
    """Test on the first quarter of a shuffled table, up to 5,000 rows, and train on the rows after those."""
    table, classify = pd.read_csv(path), task == "classification"
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    y = np.unique(y, return_inverse=True)[1] if classify else y.astype(float)
    count = min(len(y) // 4, MOST_TEST_ROWS)
    train = slice(count, count + most_rows)
    return Split(X[train], y[train], X[:count], y[:count], classify)


def loss(split, predicted):
    """Return the RMSE, or the log loss of probabilities that have a column for each class in the training rows."""
    if not split.classify:
        return float(np.sqrt(np.mean((predicted - split.y_test) ** 2)))
    of_truth = np.sum(predicted * (split.y_test[:, None] == np.unique(split.y)), axis=1)
    return float(-np.mean(np.log(np.maximum(of_truth, 1e-15))))


def measure(learner, path, task, most_rows, threads):
    """Time one fit and prediction, and print the figures as JSON.

    `learner(split, threads)` imports what it needs and returns the job to time. That returns its predictions, and
    perhaps also a function that gives 95% intervals, which is timed apart since no peer has them.
    """
    split = read_split(path, task, int(most_rows))
    run = learner(split, int(threads))
    start, processor = time.perf_counter(), time.process_time()
    result = run()
    found = {"seconds": time.perf_counter() - start, "processor_seconds": time.process_time() - processor}
    if isinstance(result, tuple):
        start = time.perf_counter()
        result, (low, high) = result[0], result[1]()
        found["interval_seconds"] = time.perf_counter() - start
        found["coverage"] = float(np.mean((low <= split.y_test) & (split.y_test <= high)))
    sizes = {"rows": len(split.y), "test_rows": len(split.y_test), "gigabytes": peak_gigabytes()}
    print(json.dumps(found | sizes | {"loss": loss(split, result)}))
