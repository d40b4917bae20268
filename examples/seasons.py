"""Forecasting a trend with seasons

Kernels add as the functions that they describe do. Here a slow trend is added to a yearly cycle.
The period is known, so it is fixed, and the other hyperparameters are fitted to eight years of simulated monthly data.

The forecast carries the cycle on. Its band widens as the trend becomes less certain, and the four years that were held
back show whether the band is honest.
"""

import numpy as np

import widekern as wk
from widekern import kernels, plots

rng = np.random.default_rng(0)
years = 2010 + np.arange(144)[:, None] / 12
elapsed = years[:, 0] - 2010
trend = 50 + 1.5 * elapsed + 2 * np.sin(elapsed / 2)
cycle = 3 * np.sin(2 * np.pi * elapsed) + np.cos(4 * np.pi * elapsed)
values = trend + cycle + 0.6 * rng.standard_normal(len(years))
past = elapsed < 8

kernel = 1.0 * kernels.Matern(10.0) + 0.3 * kernels.Periodic(period=1.0)
model = wk.GPRegressor(kernel, fixed=["kernel__k2__k2__period"]).fit(years[past], values[past])

mean, std = model.predict(years[~past], return_std=True, include_noise=True)
coverage = np.mean(np.abs(values[~past] - mean) < 1.96 * std)
print(f"{coverage:.0%} of the later months lie inside their 95% intervals")

figure = plots.fit(model, np.linspace(2010, 2022, 600))
ax = figure.axes[0]
ax.plot(years[~past], values[~past], ".", color="C3", markersize=4, label="held back")
ax.set(xlabel="year", ylabel="value")
ax.legend(fontsize="small")
figure.savefig("seasons.png")
