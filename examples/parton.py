"""A parton distribution with honest error bands

Deep inelastic scattering measures integrals of the proton's triplet distribution T3(x), and none of them reaches small
x. After Candido, Del Debbio, Giani and Petrillo (2024), the prior is a Gibbs kernel, whose length scale shrinks with x,
times a power of x, and T3(1) = 0 exactly. The amplitude, the length scale and the power have flat priors.

The data hardly constrain the power, so the best fit's band cannot be trusted where it extrapolates. The evidence
averages over all three hyperparameters, and each of its replicas has values of its own.

The picture is of the BCDMS measurements, with the NNPDF collaboration's operator as Candido and others prepared it.
Give the script such a file, or let it simulate a small experiment.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import widekern as wk
from widekern import kernels


def simulated_experiment():
    """Return smeared measurements of x T3 between x = 0.07 and 0.75."""
    grid = np.concatenate([np.geomspace(1e-5, 0.1, 16, endpoint=False), np.linspace(0.1, 1, 14)])
    operator = stats.norm.pdf(grid, np.linspace(0.1, 0.7, 20)[:, None], 0.04) * np.gradient(grid) * (grid > 0.05)
    data = operator @ (2 * grid**0.8 * (1 - grid) ** 2.5) + np.random.default_rng(0).normal(0, 0.01, len(operator))
    return {"grid": grid, "operator": operator, "data": data, "covariance": 0.01**2 * np.eye(len(data))}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="an .npz file of grid, operator, data, covariance; by default, simulated")
path = parser.parse_args().file
experiment = np.load(path) if path else simulated_experiment()
x = experiment["grid"]

kernel = (1.0 * kernels.Envelope(kernels.Gibbs(), a=-0.5)).named("T3")
priors = {
    "T3.variance": stats.powerlaw(0.5, scale=10**2),  # the square of an amplitude that is flat from 0 to 10
    "T3.length_scale": stats.uniform(0, 10),
    "T3.a": stats.uniform(-0.9, 0.9),  # from -0.9 to 0
}
model = wk.GPRegressor(kernel, priors=priors, normalize_y=False).fit_linear(
    x,
    experiment["data"],
    operator=experiment["operator"] * x,  # the file's operator acts on x T3
    covariance=experiment["covariance"],
    constraints=([x == 1], [0.0]),
)
evidence = wk.evidence(model)
for name in priors:
    print(f"{name} = {evidence.samples[name].mean():.2f} +- {evidence.samples[name].std():.2f}")

points = np.concatenate([np.geomspace(1e-4, 0.1, 60, endpoint=False), np.linspace(0.1, 1, 60)])
bands = {
    "averaged over hyperparameters": evidence.predict(points, return_std=True),
    "best fit": model.predict(points, return_std=True),
}
replicas = evidence.sample_y(points, 15)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, scale in zip(axes, ["linear", "log"], strict=True):
    for label, (mean, std) in bands.items():
        ax.fill_between(points, points * (mean - std), points * (mean + std), alpha=0.4, linewidth=0, label=label)
    ax.plot(points, points[:, None] * replicas, color="0.3", linewidth=0.4)
    ax.set(xscale=scale, xlabel="x", ylabel="$x T_3(x)$", ylim=(-0.15, 0.45))
axes[0].legend(title="one standard deviation", fontsize="small", title_fontsize="small", loc="lower right")
figure.savefig("parton.png")
