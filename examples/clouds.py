"""Temperatures under clouds

A satellite measures the land's temperature at a hundred thousand places, and clouds hide the rest. With no settings,
the model takes Vecchia's approximation, chooses a long scale, a short one and a trend, and fills the gaps. Its spread
grows with the distance from the nearest clear sky. A joint draw shows what the mean leaves out: the hidden land is as
rough as the rest.

The picture is of one day's MODIS measurements over the central United States, the training data of Heaton and others'
(2019) competition. Give the script that file, or let it simulate a small scene.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import widekern as wk


def simulated_scene():
    """Return the longitudes, latitudes and temperatures of the clear pixels in a made-up picture."""
    rng = np.random.default_rng(0)
    lon, lat = np.meshgrid(np.linspace(-96, -94.8, 120), np.linspace(35, 35.7, 70))
    regions, fields, clouds = (gaussian_filter(rng.standard_normal(lon.shape), width) for width in (10, 1.5, 5))
    temperature = 45 - 3 * (lon + 96) + 2 * regions / regions.std() + fields / fields.std()
    pixels = np.stack([lon, lat, temperature + rng.normal(0, 0.2, lon.shape)], axis=-1)
    return pixels[clouds < np.quantile(clouds, 0.75)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?", help="a CSV file with a header: lon, lat, temp; by default, simulated")
path = parser.parse_args().table
table = np.loadtxt(path, delimiter=",", skiprows=1) if path else simulated_scene()
places, temperatures = table[:, :2], table[:, 2]

model = wk.GPRegressor().fit(places, temperatures)
print(model.report_.solver, model.kernel_, model.mean_parameters_, sep="\n")

(lon, column), (lat, row) = (np.unique(values, return_inverse=True) for values in places.T)
grid = np.stack(np.meshgrid(lon, lat), axis=-1)
measured = np.full(grid.shape[:2], np.nan)
measured[row, column] = temperatures
hidden = np.isnan(measured)

mean, draw, std = measured.copy(), measured.copy(), measured * np.nan
mean[hidden], std[hidden] = model.predict(grid[hidden], return_std=True)
draw[hidden] = model.sample_y(grid[hidden], 1, random_state=0)[:, 0]

figure, axes = plt.subplots(2, 2, figsize=(9, 5.6), sharex=True, sharey=True, layout="constrained")
frame = {"extent": (lon[0], lon[-1], lat[0], lat[-1]), "origin": "lower", "aspect": "auto"}
coldest, warmest = np.quantile(temperatures, [0.005, 0.995])
for ax, (title, values) in zip(axes.flat, {"Measured": measured, "Mean": mean, "One draw": draw}.items(), strict=False):
    image = ax.imshow(values, cmap="inferno", vmin=coldest, vmax=warmest, **frame)
    ax.set_title(title)
figure.colorbar(image, ax=axes[0, 1], label="temperature (°C)")
figure.colorbar(axes[1, 1].imshow(std, vmin=0, **frame), ax=axes[1, 1], label="°C")
axes[1, 1].set_title("Standard deviation")
figure.supxlabel("longitude", fontsize="medium")
figure.supylabel("latitude", fontsize="medium")
figure.savefig("clouds.png")
