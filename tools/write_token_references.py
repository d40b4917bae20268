"""Compute `tests/data/tokens.json`: kernels with positional encodings, of unequal sequences and of graphs.

Run it in an environment that has Neural Tangents. It does not import widekern.
"""

import json
from pathlib import Path

import jax
import numpy as np
from jax import numpy as jnp
from neural_tangents import stax

jax.config.update("jax_enable_x64", val=True)
PADDING = 1000.0
VARIANCES = {"weight_variance": 1.5, "bias_variance": 0.1}
DENSE, RELU, AGGREGATE = ["Dense", VARIANCES], ["Relu"], ["Aggregate"]


def attention(weight_variance, bias_variance, position_variance, sharpness=1.0, position_scale=0.0, **others):
    return stax.GlobalSelfAttention(
        *[1] * 4,
        W_query_std=sharpness,
        W_out_std=weight_variance**0.5,
        b_std=bias_variance**0.5,
        pos_emb_type="SUM",
        pos_emb_p_norm=1,
        pos_emb_decay_fn=(lambda distance: jnp.exp(-distance / position_scale)) if position_scale else None,
        W_pos_emb_std=position_variance**0.5,
        val_pos_emb=others.get("positions_in_values", True),
    )


LAYERS = {
    "Aggregate": lambda: stax.Aggregate(aggregate_axis=1),
    "Attention": attention,
    "Dense": lambda weight_variance, bias_variance: stax.Dense(1, weight_variance**0.5, bias_variance**0.5),
    "Erf": stax.Erf,
    "GlobalAvgPool": stax.GlobalAvgPool,
    "GlobalSumPool": stax.GlobalSumPool,
    "Relu": stax.Relu,
}


def transformer(**settings):
    return [DENSE, ["Attention", VARIANCES | {"position_variance": 0.5} | settings], RELU, ["GlobalAvgPool"], DENSE]


CASES = [
    ("positions", "equal", transformer(sharpness=0.7, position_scale=2.0)),
    ("positions-in-keys", "equal", transformer(positions_in_values=False)),
    ("unequal", "unequal", transformer()),
    ("graph-means", "graphs", [AGGREGATE, DENSE, RELU, AGGREGATE, DENSE, ["Erf"], ["GlobalAvgPool"], DENSE]),
    ("graph-sums", "graphs", [DENSE, AGGREGATE, RELU, ["GlobalSumPool"], DENSE]),
]


def draw(random, lengths, *, edges=False):
    """Return examples, each a list of its features and, for a graph, of its edges."""
    examples = [[random.standard_normal((length, 2)).round(2).tolist()] for length in lengths]
    for example, length in zip(examples, lengths, strict=True) if edges else ():
        example.append(np.argwhere(np.triu(random.random((length, length)) < 0.5, 1)).tolist())
    return examples


def padded(examples, longest):
    """Return the features with masked padding, and the symmetrically normalised adjacency matrices."""
    features, patterns = np.full((len(examples), longest, 2), PADDING), np.zeros((len(examples), longest, longest))
    for row, pattern, (tokens, *edges) in zip(features, patterns, examples, strict=True):
        row[: len(tokens)], matrix = tokens, np.eye(len(tokens))
        for first, second in edges[0] if edges else ():
            matrix[first, second] = matrix[second, first] = 1
        pattern[: len(tokens), : len(tokens)] = matrix / np.sqrt(np.outer(matrix.sum(0), matrix.sum(0)))
    return jnp.asarray(features), jnp.asarray(patterns)


def values(layers, inputs, kind):
    """Return the kernel, and the derivative of its sum by the features of X."""
    kernel = stax.serial(*(LAYERS[name](**dict(*settings)) for name, *settings in layers))[2]
    lengths = [len(example[0]) for example in inputs["X"] + inputs["Y"]]
    (X, first), (Y, second) = (padded(inputs[name], max(lengths)) for name in "XY")

    def total(X):
        products = stax.Identity()[2](X, Y, diagonal_spatial=False).mask(X[..., :1] == PADDING, Y[..., :1] == PADDING)
        matrix = kernel(products, get=kind, pattern=(first, second))
        return matrix.sum(), matrix

    gradient, matrix = jax.jit(jax.grad(total, has_aux=True))(X)
    by_features = [rows[:length].tolist() for rows, length in zip(np.asarray(gradient), lengths, strict=False)]
    return {kind: matrix.tolist(), f"{kind}_input_gradient": by_features}


random = np.random.default_rng(0)
inputs = {
    "equal": {"X": draw(random, [5] * 3), "Y": draw(random, [5] * 2)},
    "unequal": {"X": draw(random, [3, 7, 1]), "Y": draw(random, [5, 2])},
    "graphs": {"X": draw(random, [4, 7, 5], edges=True), "Y": draw(random, [6, 3], edges=True)},
}
cases = [
    {"name": name, "inputs": key, "layers": layers}
    | values(layers, inputs[key], "nngp")
    | values(layers, inputs[key], "ntk")
    for name, key, layers in CASES
]
path = Path(__file__).parent.parent / "tests" / "data" / "tokens.json"
path.write_text(json.dumps({"inputs": inputs, "cases": cases}) + "\n", encoding="utf-8")
