"""From a wide network to error bars

A network with random weights is a random function. As its layers widen, that function becomes a Gaussian process, whose
kernel can be computed exactly from the architecture.

The first panel shows outputs of one random network. The second estimates their covariance at three widths, beside the
exact limit. In the third, the limit is conditioned on noisy data. That takes no training run, and the band widens
wherever the data say little.
"""

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import kernels, plots
from widekern.layers import Dense, Erf

network = kernels.Network([Dense(4.0, 4.0), Erf(), Dense(4.0, 0.1), Erf(), Dense()])
grid = np.linspace(-4, 4, 200)[:, None]
figure, (draws, covariances, fit) = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")

draws.plot(grid, network.finite(width=512, random_state=0)(grid)[:, :5], linewidth=1.2)
draws.set(title="Outputs of a random network", xlabel="x", ylabel="f(x)")

origin = np.zeros((1, 1))
limit = network(grid, origin)
errors = {}
for width, colour in (16, "C1"), (128, "C2"), (2048, "C0"):
    estimate = network.finite(width, random_state=1).kernel(grid, origin)
    errors[width] = np.abs(estimate - limit).max()
    covariances.plot(grid, estimate, color=colour, linewidth=1.2, label=f"width {width}")
covariances.plot(grid, limit, "k--", label="exact limit")
covariances.set(title="Their covariance tends to a kernel", xlabel="x", ylabel="k(x, 0)")
covariances.legend(fontsize="small")

rng = np.random.default_rng(3)
X = np.concatenate([rng.uniform(-2.8, -0.6, 14), rng.uniform(0.8, 2.6, 12)])[:, None]
y = np.sin(2 * X[:, 0]) + 0.1 * rng.standard_normal(len(X))
model = wk.GPRegressor(1.0 * network).fit(X, y, y_std=0.1)
plots.fit(model, grid, ax=fit)
fit.set(title="The kernel predicts, with error bars", xlabel="x")

figure.savefig("wide-limit.png")
