"""Commands and their options. The numerical stack is imported only once a command runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

import widekern
from widekern._errors import InputError
from widekern._progress import shown_on
from widekern.cli import console
from widekern.cli.options import FitOptions

app = typer.Typer(
    help="Fit infinitely wide neural networks, as kernels, to data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_Data = Annotated[Path, typer.Argument(metavar="DATA", help="An .npz file, or a folder of IDX files named as MNIST's.")]
_Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file written by 'widekern fit --out' or widekern.save.")
]
_Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
_MemoryLimit = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Such as 2GB. By default, most of the free memory.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"widekern {widekern.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(as_json: _Json = False) -> None:
    """Classify scikit-learn's bundled handwritten digits."""
    from widekern.cli.fit import run_demo

    console.show(run_demo(), as_json=as_json)


@app.command()
def fit(
    data: _Data,
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Test data. By default, any found in DATA.")] = None,
    kernel: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_FILE",
            help="stochastic, arccos, nngp, ntk, rbf, matern, brownian, polynomial, bochner, myrtle5, myrtle7, "
            "myrtle10, convnet, resnet32 or conv_stochastic, with optional parameters, as in "
            "'stochastic:alpha=5,depth=3'; or a TOML file. By default, stochastic for images and matern otherwise.",
        ),
    ] = None,
    model: Annotated[
        Literal["ridge", "logistic", "passive-aggressive"], typer.Option(case_sensitive=False, help="The learner.")
    ] = "ridge",
    task: Annotated[
        Literal["auto", "classification", "regression"],
        typer.Option(case_sensitive=False, help="By default, told from the targets."),
    ] = "auto",
    scale: Annotated[
        Literal["auto", "unit", "standard", "global", "max", "zca", "none"],
        typer.Option(
            case_sensitive=False,
            help="Give each example unit length, standardise each feature, "
            "divide everything by its typical or its largest size, or whiten.",
        ),
    ] = "auto",
    ridge: Annotated[
        float | None,
        typer.Option(help="Relative to the Gram matrix's diagonal. By default, chosen by leave-one-out."),
    ] = None,
    C: Annotated[
        float | None, typer.Option("--C", help="1 / (m lambda) for logistic; the largest step for passive-aggressive.")
    ] = None,
    solver: Annotated[
        Literal["auto", "cholesky", "iterative", "coordinate-ascent", "exponentiated-gradient"],
        typer.Option(case_sensitive=False, help="The last two are for logistic."),
    ] = "auto",
    tol: Annotated[float | None, typer.Option(help="The true relative residual, or duality gap, to reach.")] = None,
    max_iter: Annotated[int | None, typer.Option(help="The most iterations or passes to run.")] = None,
    dtype: Annotated[
        Literal["auto", "float32", "float64"],
        typer.Option(case_sensitive=False, help="The Gram matrix's precision."),
    ] = "auto",
    memory_limit: _MemoryLimit = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    as_json: _Json = False,
) -> None:
    """Fit a model, and score it on any test data."""
    from widekern.cli.fit import run_fit

    options = FitOptions(kernel, model, task, scale, ridge, solver, tol, max_iter, dtype, memory_limit, C)
    console.show(run_fit(data, test, out, options), as_json=as_json)


@app.command()
def predict(
    model: _Model,
    data: _Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
    memory_limit: _MemoryLimit = None,
) -> None:
    """Write predictions as CSV, for DATA's test examples if it has any."""
    from widekern.cli.predict import run_predict

    run_predict(model, data, out, memory_limit)


@app.command()
def info(model: _Model, as_json: _Json = False) -> None:
    """Describe a saved model."""
    from widekern.cli.summary import describe, load_model

    console.show(describe(load_model(model)), as_json=as_json)


def main() -> None:
    """Run a command. A user's mistake ends it with one message and status 2."""
    try:
        with warnings.catch_warnings(), shown_on(console.progress_bar):
            warnings.showwarning = console.show_warning
            app(prog_name="widekern")
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory; pass a lower --memory-limit"
    console.say(f"Error: {message}")
    sys.exit(2)
