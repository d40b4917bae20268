"""The error of `NetworkFeatures` against the exact kernel, on images that its fit did not see."""

import argparse
from pathlib import Path

import numpy as np

import widekern as wk
from common import header, row
from widekern import kernels
from widekern.io.datasets import Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="images, in any form that widekern fit reads")
parser.add_argument("--landmarks", type=int, nargs="+", default=[32, 64, 128])
arguments = parser.parse_args()

images = Dataset(arguments.data).split("train", need_targets=False).X[:96].astype(np.float32)
images = (images - images.mean()) / images.std()
fitted, unseen = images[:64], images[64:]

header("Network", *(f"{count} landmarks" for count in arguments.landmarks))
for name in "myrtle5", "conv_stochastic", "resnet32":
    network, errors = getattr(kernels, name)(), []
    exact = network(unseen)
    for count in arguments.landmarks:
        features = wk.NetworkFeatures(network, count).fit(fitted).transform(unseen)
        errors.append(f"{np.linalg.norm(features @ features.T - exact) / np.linalg.norm(exact):.1%}")
    row(f"`{name}`", *errors)
