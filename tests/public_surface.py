"""The public signatures and command-line flags of the widekern that is imported, as plain values."""

import inspect
from importlib import import_module

import typer

from widekern.cli.app import app

MODULES = ["widekern", "widekern.kernels", "widekern.layers", "widekern.analysis", "widekern.plots"]


def returned_classes():
    """Return the classes that public functions return, wherever they are defined."""
    import widekern as wk
    from released_models import BINARY, X, dense_network, with_priors

    comparison = wk.compare({"only": with_priors()}, n_samples=20)
    logistic = wk.KernelLogisticClassifier().fit(X, BINARY)
    return {
        "Comparison": type(comparison),
        "Evidence": type(comparison.evidences["only"]),
        "FiniteNetwork": type(dense_network().finite(width=2)),
        "Propagation": type(wk.analysis.signal_propagation("erf")),
        "Stability": type(wk.analysis.stability(logistic, X, BINARY)),
    }


def parameters(function):
    """Return each parameter's name, its kind, and its default as text, or None if it is required."""
    return [
        [item.name, item.kind.name, None if item.default is item.empty else repr(item.default)]
        for item in inspect.signature(function).parameters.values()
    ]


def members(name, kind):
    """Return the signatures of a class's constructor and of the public methods that widekern gives it."""
    if issubclass(kind, Exception):
        return {name: []}
    found = {name: parameters(kind)}
    if name.startswith("widekern.layers."):  # A layer's documented interface is its constructor.
        return found
    for attribute, member in inspect.getmembers(kind, inspect.isfunction):
        if (not attribute.startswith("_") or attribute == "__call__") and member.__module__.startswith("widekern"):
            found[f"{name}.{attribute}"] = parameters(member)
    return found


def signatures():
    """Return the parameters of every public callable, by its full name."""
    public = returned_classes()
    for module in map(import_module, MODULES):
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    found = {}
    for name, item in public.items():
        if name in ("Comparison", "Evidence", "FiniteNetwork"):  # Users receive these, and never construct them.
            found |= {key: value for key, value in members(name, item).items() if key != name}
        elif inspect.isclass(item):
            found |= members(name, item)
        elif callable(item):
            found[name] = parameters(item)
    return found


def choices(option, command):
    """Return the values that the help lists for an option, or an empty list if it takes any."""
    shown = option.get_help_record(command.context_class(command))[0].split()[-1]
    return shown.strip("<>[]").split("|") if "|" in shown else []


def flags():
    """Return for each command its positional arguments, and what each of its flags accepts."""
    root = typer.main.get_command(app)
    found = {}
    for name, command in {"widekern": root, **root.commands}.items():
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        found[f"{name} arguments"] = [item.required for item in arguments]
        for item in command.params:
            for flag in item.opts if item not in arguments else []:
                found[f"{name} {flag}"] = {
                    "required": item.required,
                    "switch": item.is_flag,
                    "repeats": item.multiple,
                    "choices": choices(item, command),
                }
    return found
