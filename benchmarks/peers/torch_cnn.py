"""A small CNN, trained for a given time. Arguments: an .npz file of images and labels, seconds, and 1 to mirror.

It has three stages of two 3 x 3 convolutions with batch normalisation, and is trained by Nesterov's method on shifted
images. The learning rate rises and then falls to zero as the time runs out. Importing PyTorch and predicting are free.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BATCH, SHIFT, PEAK_RATE = 128, 2, 0.15

path, seconds, mirrors = sys.argv[1], float(sys.argv[2]), sys.argv[3] == "1"
torch.manual_seed(0)
with np.load(path) as arrays:
    X, X_test = (torch.tensor(arrays[name], dtype=torch.float32).permute(0, 3, 1, 2) for name in ("x_train", "x_test"))
    y, y_test = (torch.tensor(arrays[name], dtype=torch.int64) for name in ("y_train", "y_test"))
X, X_test = (X - X.mean()) / X.std(), (X_test - X.mean()) / X.std()
height, width = X.shape[2:]
X = functional.pad(X, [SHIFT] * 4, mode="replicate")


def convolution(inputs, outputs, pools=False):
    pooling = [nn.MaxPool2d(2)] if pools else []
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU()]


stages = [
    layer
    for inputs, outputs in [(X.shape[1], 32), (32, 64), (64, 128)]
    for layer in (*convolution(inputs, outputs, pools=True), *convolution(outputs, outputs))
]
network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, int(y.max()) + 1))
network = network.to(memory_format=torch.channels_last)
optimiser = torch.optim.SGD(network.parameters(), PEAK_RATE, momentum=0.9, nesterov=True, weight_decay=5e-4)


def batches():
    while True:
        for rows in torch.randperm(len(X)).tensor_split(-(-len(X) // BATCH)):
            top, left = torch.randint(2 * SHIFT + 1, (2,))
            images = X[rows, :, top : top + height, left : left + width]
            if mirrors:
                images[::2] = images[::2].flip(3)
            yield images.contiguous(memory_format=torch.channels_last), y[rows]


start, seen = time.perf_counter(), 0
for images, labels in batches():
    if (spent := (time.perf_counter() - start) / seconds) >= 1:
        break
    optimiser.param_groups[0]["lr"] = PEAK_RATE * min(0.05 + spent / 0.2, (1 - spent) / 0.8)
    optimiser.zero_grad()
    functional.cross_entropy(network(images), labels, label_smoothing=0.1).backward()
    optimiser.step()
    seen += len(labels)

network.eval()
with torch.no_grad():
    predicted = torch.cat([network(images).argmax(dim=1) for images in X_test.split(500)])
print(json.dumps({"error": float((predicted != y_test).float().mean()), "epochs": seen / len(X)}))
