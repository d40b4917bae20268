"""The expansion of the universe, and its derivative

The ages of old galaxies measure the Hubble rate H(z) at several redshifts. A Gaussian process reconstructs it without
a cosmological model, and its value at z = 0 is the Hubble constant. The derivative dH/dz has a posterior too. The
expansion accelerates wherever that is below H / (1 + z).

The picture is of the 31 cosmic chronometers that Marra and Sapone (2018) compiled. Give the script such a file, or let
it simulate one.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import kernels


def simulated_chronometers():
    """Return redshifts, rates and errors in a flat universe of which matter makes up 30%."""
    z = 0.07 + 1.9 * np.linspace(0, 1, 30) ** 1.5
    errors = 5 + 6 * z
    return z, np.random.default_rng(0).normal(70 * np.sqrt(0.3 * (1 + z) ** 3 + 0.7), errors), errors


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="a text file with the columns z, H and its error; by default, simulated")
path = parser.parse_args().table
z, H, errors = np.loadtxt(path, unpack=True) if path else simulated_chronometers()

model = wk.GPRegressor(1.0 * kernels.RBF(), mean=0.0).fit(z[:, None], H, y_std=errors)
for label, posterior in {"at the best fit": model, "over all hyperparameters": wk.evidence(model)}.items():
    (H0,), (H0_std,) = posterior.predict([[0.0]], return_std=True)
    print(f"H0 = {H0:.1f} +- {H0_std:.1f} km/s/Mpc {label}")

redshifts = np.linspace(0, 2, 101)
rate, rate_std = model.predict(redshifts[:, None], return_std=True)
slope, slope_std = (values[:, 0] for values in model.predict_gradient(redshifts[:, None], return_std=True))

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, name, mean, std in zip(axes, ["H", "dH/dz"], [rate, slope], [rate_std, slope_std], strict=True):
    ax.fill_between(redshifts, mean - 1.96 * std, mean + 1.96 * std, alpha=0.3, linewidth=0, label="95% band")
    ax.plot(redshifts, mean)
    ax.set(xlabel="redshift z", ylabel=f"{name} (km/s/Mpc)")
axes[0].errorbar(z, H, errors, fmt="k.", linewidth=0.6)
axes[1].plot(redshifts, rate / (1 + redshifts), "k--", linewidth=1, label="no acceleration")
axes[1].legend(fontsize="small")
figure.savefig("hubble.png")
