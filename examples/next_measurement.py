"""Choosing the next measurement

When each measurement is expensive, error bars can decide where to take the next. This script looks for the maximum of a
function by always measuring where the mean plus two standard deviations is highest, which is a simple form of Bayesian
optimisation.

The rule refines the best peak that it has found, and explores every place where the band says that a higher one could
hide.
"""

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import kernels, plots


def experiment(x):
    return np.sin(3 * x) * np.exp(-0.1 * (x - 3) ** 2)


candidates = np.linspace(0, 6, 301)
tried = [0.2, 1.5, 3.8, 5.5]
figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
panels = dict(zip([4, 7, 12], axes, strict=True))

while len(tried) <= max(panels):
    X = np.array(tried)[:, None]
    # A few points say little about the function's size and length scale, so both are given rather than fitted.
    model = wk.GPRegressor(kernels.Matern(0.6), optimize=False, normalize_y=False)
    model.fit(X, experiment(X[:, 0]), y_std=0.01)
    mean, std = model.predict(candidates[:, None], return_std=True)
    choice = candidates[np.argmax(mean + 2 * std)]
    if ax := panels.get(len(tried)):
        plots.fit(model, candidates, ax=ax)
        (truth,) = ax.plot(candidates, experiment(candidates), "--", color="0.4", label="truth")
        marker = ax.axvline(choice, color="C3", label="next measurement")
        ax.set(title=f"After {len(tried)} measurements", xlabel="x")
        ax.legend(handles=[truth, marker], fontsize="small", loc="lower right")
    tried.append(choice)

best = max(tried, key=experiment)
print(f"The highest value measured is {experiment(best):.3f}, at x = {best:.2f}")
figure.savefig("next-measurement.png")
