"""GPBoost's Vecchia approximation, with an exponential kernel and a linear trend.

Arguments: an .npz file with X, y and new; the number of threads; the clock.
"""

import json
import sys
import time

import gpboost
import numpy as np


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


data, threads, clock = dict(np.load(sys.argv[1])), int(sys.argv[2]), getattr(time, sys.argv[3])
start = clock()
model = gpboost.GPModel(
    gp_coords=data["X"], cov_function="exponential", gp_approx="vecchia", num_parallel_threads=threads
)
model.fit(data["y"], with_constant(data["X"]))
found = model.predict(gp_coords_pred=data["new"], X_pred=with_constant(data["new"]), predict_var=True)
print(json.dumps({"seconds": clock() - start, "mean": found["mu"].tolist(), "std": np.sqrt(found["var"]).tolist()}))
