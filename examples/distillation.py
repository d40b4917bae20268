"""Ten images that teach all of MNIST

Dataset distillation looks for a few images from which a model learns nearly as much as from the whole training set
(Nguyen, Chen and Lee 2021). For kernel ridge that is a smooth problem, since the predictions are a formula in the
kernel. This script starts from one real image of each digit, and moves their pixels down the gradient of the loss,
through the tangent kernel of a convolutional network with pooling.

The labels stay fixed. With `widekern.torch.as_function`, PyTorch would derive the weights that `gradient_of_loss` finds
by hand. The settings were chosen on held-out training images, and the test images only score the start and the end.

The picture is of MNIST (LeCun, Cortes and Burges). It takes about two minutes of one core. Give the script the folder
that `widekern download mnist` prints, or let it use scikit-learn's 8 x 8 digits.
"""

import argparse
import gzip
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from widekern import kernels
from widekern.layers import AvgPool, Conv, Dense, Flatten, Relu

RIDGE, SHARPNESS, BATCH, LEARNING_RATE = 1e-4, 20.0, 118, 0.05


def read_mnist(folder, part):
    """Return the images and the labels of "train" or "t10k"."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mnist", nargs="?", type=Path, help="a folder of MNIST's four files; by default, small digits")
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()
if options.mnist:
    (train, labels), (test, test_labels) = (read_mnist(options.mnist, part) for part in ("train", "t10k"))
else:
    digits = load_digits()
    train, test, labels, test_labels = train_test_split(digits.images, digits.target, random_state=0)
centre, scale = float(train.mean()), float(train.max())
train, test = ((images[..., None].astype(np.float32) - centre) / scale for images in (train, test))

hidden = [Conv(5, 2.0, 0.01, stride=2), Relu(), Conv(3, 2.0, 0.01), Relu()]
pooling = AvgPool(4 if options.mnist else 2, padding="same")
kernel = kernels.Network([*hidden, pooling, Flatten(), Dense()], kind="ntk")


def ridge_weights(support):
    """Fit kernel ridge to one image of each digit. Their one-hot labels are the identity matrix."""
    gram = kernel(support).astype(float)
    return np.linalg.inv(gram + RIDGE * gram.diagonal().mean() * np.eye(10))


def accuracy(support):
    return np.mean((kernel(test, support) @ ridge_weights(support)).argmax(axis=1) == test_labels)


def gradient_of_loss(support, images, labels):
    """Return the cross-entropy on a batch, and the direction in which the ten images raise it. The ridge is held."""
    weights = ridge_weights(support)
    scores = kernel(images, support) @ weights
    probabilities = softmax(SHARPNESS * scores, axis=1)
    by_cross = (probabilities - np.eye(10)[labels]) @ weights  # the derivative by kernel(images, support)
    by_gram = -scores.T @ by_cross  # and by kernel(support), in which each image has a row and a column
    by_entries = np.hstack([by_cross.T, by_gram + by_gram.T])
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    return loss, kernel.input_gradient(support, np.concatenate([images, support]), by_entries)


start = np.stack([train[labels == digit][0] for digit in range(10)])
distilled, mean, square, losses = start.copy(), 0.0, 0.0, []
rng = np.random.default_rng(0)
for step in range(1, options.steps + 1):  # Adam, with a learning rate that falls to zero
    batch = rng.choice(len(train), BATCH)
    loss, gradient = gradient_of_loss(distilled, train[batch], labels[batch])
    mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
    direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-12)
    distilled -= LEARNING_RATE * (1 - (step - 1) / options.steps) * direction
    losses.append(loss)

before, after = accuracy(start), accuracy(distilled)
print(f"Test accuracy from ten images: {before:.1%} for real ones, and {after:.1%} for distilled ones")

figure, (top, middle, bottom) = plt.subplots(3, figsize=(7, 4.4), height_ratios=[1, 1, 2], layout="constrained")
for ax, images, name, score in (top, start, "real", before), (middle, distilled, "distilled", after):
    ax.imshow(np.hstack(images[..., 0]), cmap="gray")
    ax.set_title(f"Kernel ridge on ten {name} images: {score:.1%} test accuracy", fontsize="medium")
    ax.set_axis_off()
bottom.plot(losses, linewidth=0.8)
bottom.set(xlabel="step", ylabel="loss on the batch", ylim=(0, None))
figure.savefig("distillation.png")
