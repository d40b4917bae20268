"""A star's rotation from its light curve

Spots turn with a star, and they grow and fade, so its brightness repeats only roughly. A damped oscillator describes
that, and a Matern kernel the irregular flicker. The state-space solver fits their sum exactly, in time proportional to
the number of measurements. The evidence says whether there is a rotation at all, and its samples give the period.

The picture is of KIC 1430163, thinned from the light curve of NASA's Kepler mission. Give the script such a file, or
let it simulate one at Julian dates.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern.kernels import SHO, Matern


def simulated_light_curve():
    """Return the dates, fluxes and errors of a star that turns in 3.9 days, with a gap in its observations."""
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 100, 800))
    days = days[(days < 40) | (days > 46)]
    spots = (1 + 0.5 * np.sin(days / 9)) * np.sin(2 * np.pi * days / 3.9 + np.sin(days / 14))
    flicker = np.cos(np.outer(days, rng.normal(0, 2, 200)) + rng.uniform(0, 2 * np.pi, 200)).sum(axis=1) / 10
    ppm = 200 * spots + 100 * flicker + rng.normal(0, 50, len(days))
    return 2_456_000 + days, 1 + 1e-6 * ppm, np.full(len(days), 40e-6)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="a CSV file with a header: day, flux, error; by default, simulated")
path = parser.parse_args().table
days, flux, errors = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True) if path else simulated_light_curve()
ppm, ppm_errors = 1e6 * (flux / np.median(flux) - 1), 1e6 * errors / np.median(flux)

flicker = (1.0 * Matern(nu=1.5)).named("flicker")
kernels = {"rotation": flicker + (1.0 * SHO()).named("spots"), "no rotation": flicker}
models = {
    # A starting noise variance lets the fit add scatter to the stated errors.
    name: wk.GPRegressor(kernel, noise_variance=100.0, solver="state-space").fit(days[:, None], ppm, ppm_errors)
    for name, kernel in kernels.items()
}
print(models["rotation"].summary())
comparison = wk.compare(models)
periods = comparison.evidences["rotation"].samples["spots.period"]
print(comparison.probabilities, f"period {periods.mean():.2f} +- {periods.std():.2f} days")

times = np.linspace(days.min(), days.max(), 3000)[:, None]
curves = {"flux": models["rotation"].predict(times, return_std=True)}
curves |= {name: models["rotation"].predict_component(times, name, return_std=True) for name in ("spots", "flicker")}

mosaic = [["flux", "."], ["spots", "period"], ["flicker", "."]]
figure, axes = plt.subplot_mosaic(mosaic, figsize=(9, 5.5), width_ratios=[3, 1], layout="constrained")
for name, (mean, std) in curves.items():
    axes[name].fill_between(times[:, 0], mean - 1.96 * std, mean + 1.96 * std, alpha=0.3, linewidth=0)
    axes[name].plot(times, mean, linewidth=0.8)
    axes[name].set(ylabel=f"{name} (ppm)", xlim=(days.min(), days.max()))
axes["flux"].plot(days, ppm, "k.", markersize=2)
axes["flicker"].set_xlabel("day")
axes["period"].hist(periods, bins=20)
axes["period"].set(xlabel="period (days)", yticks=[])
figure.savefig("light-curve.png")
