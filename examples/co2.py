"""Carbon dioxide at Mauna Loa

Rasmussen and Williams (2006, section 5.4.3) describe the record as a sum of a smooth rise, a yearly cycle that slowly
changes its shape, irregularities over a few years, and short-lived weather. Here their kernel is typed with the
amplitudes that they published, in parts per million, and each term is named. The fit starts from those values. The
summary then uses the names, and each term has a posterior of its own. The cycle's band is wide because the data
cannot tell its average level from the trend's.

The picture is of the monthly means of Keeling and Whorf's weekly measurements (Scripps Institution of Oceanography).
Give the script that file, or let it simulate a short record.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import means
from widekern.kernels import RBF, Periodic, RationalQuadratic


def monthly_means(path):
    """Return the years and concentrations in a file of dates, written as YYYYMMDD, and measurements."""
    table = np.genfromtxt(path, delimiter=",", skip_header=1)
    dates, values = table[np.isfinite(table[:, 1])].T
    months, month_of_row = np.unique(dates // 100, return_inverse=True)
    return months // 100 + (months % 100 - 0.5) / 12, np.bincount(month_of_row, values) / np.bincount(month_of_row)


def simulated_record():
    """Return eight years of a rise with a yearly cycle."""
    years = 1990 + np.arange(96) / 12
    rise = 354 + 1.4 * (years - 1990) + 0.4 * np.sin(1.7 * years)
    return years, rise + 3 * np.sin(2 * np.pi * years) + np.random.default_rng(0).normal(0, 0.2, len(years))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="a CSV file with a header: date, co2; by default, simulated")
path = parser.parse_args().table
years, ppm = monthly_means(path) if path else simulated_record()

kernel = (
    (66.0**2 * RBF(67.0)).named("trend")
    + (2.4**2 * RBF(90.0) * Periodic(period=1.0, length_scale=1.3)).named("season")
    + (0.66**2 * RationalQuadratic(1.2, alpha=0.78)).named("irregular")
    + (0.18**2 * RBF(1.6 / 12)).named("weather")
)
model = wk.GPRegressor(kernel, 0.19**2, means.Polynomial(degree=0), fixed=["season.period"], normalize_y=False)
model.fit(years[:, None], ppm)
print(model.summary())

times = np.arange(years[0], years[-1] + 20, 1 / 36)[:, None]
curves = {"CO$_2$": model.predict(times, return_std=True)}
curves |= {name: model.predict_component(times, name, return_std=True) for name in ("season", "irregular")}

figure, axes = plt.subplots(3, figsize=(7, 6), sharex=True, height_ratios=[2, 1, 1], layout="constrained")
for ax, (name, (mean, std)) in zip(axes, curves.items(), strict=True):
    ax.fill_between(times[:, 0], mean - 1.96 * std, mean + 1.96 * std, alpha=0.3, linewidth=0, label="95% band")
    ax.plot(times, mean, linewidth=0.8)
    ax.set_ylabel(f"{name} (ppm)")
axes[0].plot(years, ppm, "k.", markersize=1.5, label="monthly means")
axes[0].legend(fontsize="small", loc="upper left")
axes[-1].set_xlabel("year")
figure.savefig("co2.png")
