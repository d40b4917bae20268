"""Handwritten digits, without a training run

Kernel ridge with a network's kernel gives the predictions of an infinitely wide network by solving one linear system.
This script does so on scikit-learn's 8 x 8 digits for three kernels, and draws the test error against the number of
training images.

Both networks make far fewer mistakes than the linear kernel. The convolutional one also knows which pixels are
neighbours, which counts for little on images as small and well centred as these.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import widekern as wk
from widekern import kernels
from widekern.layers import AvgPool, Conv, Dense, Flatten, Relu

digits = load_digits()
images = digits.images[..., None] / 16
train, test, train_labels, test_labels = train_test_split(
    images, digits.target, train_size=400, test_size=500, stratify=digits.target, random_state=0
)

convolution = [Conv(3, weight_variance=2.0), Relu()]
candidates = {
    "linear": kernels.Polynomial(degree=1),
    "dense network, NTK": kernels.NTK(depth=3),
    "convolutional network, NNGP": kernels.Network([*convolution, *convolution, AvgPool(2), Flatten(), Dense()]),
}
sizes = [50, 100, 200, 400]

figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
errors = {}
for name, kernel in candidates.items():
    models = [wk.KernelRidgeClassifier(kernel).fit(train[:size], train_labels[:size]) for size in sizes]
    errors[name] = 100 * (1 - np.array([model.score(test, test_labels) for model in models]))
    ax.plot(sizes, errors[name], "o-", label=name)
    print(f"{name}: {errors[name][-1]:.1f}% test error")
ax.set(xlabel="training images", ylabel="test error (%)", xticks=sizes, ylim=(0, None))
ax.legend()
figure.savefig("digits.png")
