"""The rate of rare events

Counts of a few events a year are far from Gaussian: they cannot be negative, and their scatter grows with their rate.
Under a Poisson likelihood the Gaussian process describes the logarithm of the rate. The band shows what is known of
the rate, and the steps show the range in which a year's count should fall.

The picture is of the explosions in British coal mines that killed ten or more people (Jarrett 1979). Give the script
such a file, or let it simulate one.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import kernels


def simulated_counts():
    """Return years and counts whose rate falls from 3 to 1 around 1890."""
    years = np.arange(1851.0, 1963)
    return years, np.random.default_rng(0).poisson(2 - np.tanh((years - 1890) / 8))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="a CSV file with a header: year, count; by default, simulated")
path = parser.parse_args().table
years, counts = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True) if path else simulated_counts()
X = years[:, None]

model = wk.GPRegressor(1.0 * kernels.Matern(), likelihood="poisson").fit(X, counts)
print(model.summary())

rate = model.predict(X)
rate_low, rate_high = np.quantile(model.sample_y(X, 4000), [0.025, 0.975], axis=1)
low, high = model.predict_interval(X, level=0.95)
coverage = np.mean((low <= counts) & (counts <= high))
print(f"{coverage:.0%} of the counts lie inside their 95% intervals")

figure, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
ax.fill_between(years, low, high, step="mid", color="0.92", label="a year's count, 95%")
ax.fill_between(years, rate_low, rate_high, alpha=0.3, linewidth=0, label="rate, 95%")
ax.plot(years, rate)
ax.plot(years, counts, "k.", markersize=4)
ax.set(xlabel="year", ylabel="disasters in a year")
ax.legend(fontsize="small")
figure.savefig("coal.png")
