"""Record what Neural Tangents gives for the left-hand cells of docs/from-neural-tangents.md, and its public names.

Run it with a Python that has Neural Tangents, as for the benchmarks. `tests/test_migration.py` holds the right-hand
cells to these values.
"""

import json
import sys
import warnings
from pathlib import Path
from types import ModuleType

import jax
import neural_tangents as nt
import numpy as np
from neural_tangents import stax

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))

import migration  # noqa: E402

BOTH = "nngp", "ntk"


def public(module):
    return {name: value for name, value in vars(module).items() if name[0] != "_" and not isinstance(value, ModuleType)}


def namespace():
    names = migration.values() | public(nt.predict) | public(stax) | {"nt": nt, "jax": jax, "jnp": jax.numpy}
    init_fn, apply_fn, kernel_fn = stax.serial(
        stax.Dense(migration.WIDTH, 1.3, 0.4), stax.Erf(), stax.Dense(migration.N_OUTPUTS, 1.1, 0.2)
    )
    names |= {"init_fn": init_fn, "apply_fn": apply_fn, "kernel_fn": kernel_fn, "key": jax.random.PRNGKey(0)}
    for name, (W1, b1, W2, b2) in ("params", names["weights"]), ("new_params", names["new_weights"]):
        names[name] = [(W1, b1[None]), (), (W2, b2[None])]
    X, X_test = names["X"], names["X_test"]
    pairs = {"k_train": (X, None), "k_cross": (X_test, X), "k_test": (X_test, None)}
    return names | {name: kernel_fn(*pair, BOTH) for name, pair in pairs.items()}


def around(layers, pools=True):
    """Return the kernel of a network that has these layers in its middle."""
    first = stax.Dense(migration.WIDTH, 1.1, 0.3), stax.Erf(), stax.Dense(migration.WIDTH, 1.2, 0.1)
    last = [stax.Erf(), stax.GlobalAvgPool(), stax.Dense(1)] if pools else []
    return stax.serial(*first, *layers, stax.Dense(1, 0.9, 0.2), *last)[2]


def result(row, names):
    if row.section in migration.ARCHITECTURES:
        kernel_fn = around(eval(f"[{row.theirs}]", names), migration.leaves_pixels(row))
        options = {"pattern": (names["adjacencies"],) * 2} if "Aggregate" in row.theirs else {}
        return kernel_fn(*migration.inputs_for(row, names), BOTH, **options)
    if "padded" in row.theirs:
        names = names | {"kernel_fn": around([stax.GlobalSelfAttention(1, 1, 1, 1)])}
    if "nodes" in row.theirs:
        names = names | {"kernel_fn": around([stax.Aggregate(aggregate_axis=1)])}
    return eval(row.theirs, names)


def listed(outcome):
    """Return each of the results in one outcome as nested lists."""
    return [np.asarray(part).tolist() for part in (outcome if isinstance(outcome, tuple | list) else [outcome])]


def main():
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    names = namespace()
    modules = nt, stax, nt.predict, nt.experimental
    recorded = {"public names": sorted({name for module in modules for name in public(module)})}
    recorded["program"] = listed([part[::11, ::11] for part in migration.program("py")])
    recorded |= {row.theirs: listed(result(row, names)) for row in migration.rows()}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    (TESTS / "data" / "neural-tangents.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
