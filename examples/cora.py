"""Classifying papers by their citations

Cora has 2,708 papers on seven topics, each a set of words, and the citations between them. Only 140 have a label. The
tangent kernel of a graph network lets every paper's words and links take part, and kernel ridge then takes the place
of training. The number of hops and the ridge are chosen on the 500 validation papers, and the 1,000 test papers are
scored once, at the end.

On Cora it chooses three hops and a ridge of 1, and gets 81.6% of the test papers right. Kipf and Welling (2017) report
81.5% for a trained graph convolutional network on the same split. With 1,000 papers the standard error is 1.2 points,
so the two are level. Weighting rare words more, and taking the NTK rather than the NNGP, were also decided on the
validation papers.

The picture is of the data of Sen et al. (2008), in the split of Yang et al. (2016). Give the script an .npz file with
the arrays X, y, edges, train, val and test, or let it simulate a small collection.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import widekern as wk
from widekern import kernels
from widekern.layers import Aggregate, Dense, Relu


def simulated_papers():
    """Return 300 papers on three topics, which have some words of their own and mostly cite each other."""
    rng = np.random.default_rng(0)
    topics = np.arange(300) % 3
    words = rng.random((300, 90)) < np.where(np.arange(90) % 3 == topics[:, None], 0.16, 0.08)
    pairs = rng.integers(300, size=(1800, 2))
    edges = pairs[(topics[pairs[:, 0]] == topics[pairs[:, 1]]) | (rng.random(1800) < 0.08)]
    train, val, test = np.split(np.arange(300), [30, 130])
    return {"X": words, "y": topics, "edges": edges, "train": train, "val": val, "test": test}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("papers", nargs="?", help="an .npz file; by default, simulated")
path = parser.parse_args().papers
data = dict(np.load(path)) if path else simulated_papers()
train, validation, test = ((data[part][:, None], data["y"][data[part]]) for part in ("train", "val", "test"))

features = data["X"] * np.log(len(data["X"]) / (1 + data["X"].sum(axis=0)))
graph = wk.Graph(features / np.sqrt(np.mean(features**2, axis=1, keepdims=True)), data["edges"])


def fitted(hops, ridge):
    """Fit a network of two layers, each of which gathers from papers up to this many citations away."""
    gather = [Aggregate()] * hops
    network = kernels.Network([*gather, Dense(2.0), Relu(), *gather, Dense()], kind="ntk")
    return wk.KernelRidgeClassifier(kernels.Nodes(network, graph), ridge=ridge).fit(*train)


all_hops, ridges = range(5), [0.01, 0.1, 1.0, 10.0]
scores = {(hops, ridge): fitted(hops, ridge).score(*validation) for hops in all_hops for ridge in ridges}
best = max(scores, key=scores.get)
accuracy = fitted(*best).score(*test)
print(f"{best[0]} hops and a ridge of {best[1]}: {scores[best]:.1%} in validation, {accuracy:.1%} on the test papers")

figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
for ridge in ridges:
    ax.plot(all_hops, [100 * scores[hops, ridge] for hops in all_hops], "o-", label=f"validation, ridge {ridge:g}")
ax.plot(best[0], 100 * accuracy, "k*", markersize=13, label="test, at the chosen settings")
ax.set(xlabel="hops in each layer", ylabel="accuracy (%)", xticks=all_hops)
ax.legend()
figure.savefig("cora.png")
