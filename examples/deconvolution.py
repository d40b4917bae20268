"""Undoing an instrument's blur

An instrument often reports weighted averages of a function, and not its values. Such data are linear in the function,
so a Gaussian process can be conditioned on them exactly: `fit_linear` takes the matrix that turns the function on a
grid into the measurements.

Here two peaks are blurred until they nearly merge. The fit separates them again, and its band shows how much the data
leave open. The total area is known, so it is imposed as a constraint.
"""

import numpy as np

import widekern as wk
from widekern import kernels, plots


def bump(x, centre, width):
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


grid = np.linspace(0, 10, 120)
truth = bump(grid, 4.0, 0.55) + 0.7 * bump(grid, 6.0, 0.55)

channels = np.linspace(0.5, 9.5, 40)
response = bump(grid, channels[:, None], 0.7)
response /= response.sum(axis=1, keepdims=True)
error = 0.01
measured = response @ truth + error * np.random.default_rng(0).standard_normal(len(channels))

area = np.full((1, len(grid)), grid[1] - grid[0])
model = wk.GPRegressor(1.0 * kernels.RBF())
model.fit_linear(grid, measured, response, y_std=error, constraints=(area, area @ truth))

figure = plots.fit(model, grid)
ax = figure.axes[0]
ax.plot(grid, truth, "--", color="C3", label="truth")
ax.errorbar(channels, measured, error, fmt=".", color="black", label="blurred measurements")
ax.set(xlabel="energy", ylabel="intensity")
ax.legend(fontsize="small")
figure.savefig("deconvolution.png")
