"""Commands and their options. The numerical stack is imported only once a command runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

import widekern
from widekern._errors import InputError
from widekern._progress import shown_on
from widekern.cli import arguments as a
from widekern.cli import console
from widekern.cli.flags import with_flags
from widekern.cli.options import FitOptions, ResourceOptions, TableOptions, gathered

_KERNELS = (
    "stochastic, arccos, nngp, ntk, rbf, matern, brownian, polynomial, bochner, myrtle5, myrtle7, myrtle10, convnet, "
    "resnet32 or conv_stochastic, with optional parameters, as in 'stochastic:alpha=5,depth=3'; or a TOML file."
)

app = typer.Typer(
    help="Fit infinitely wide neural networks, as kernels, to data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
def demo(as_json: a.Json = False) -> None:
    """Classify scikit-learn's bundled handwritten digits."""
    from widekern.cli.fit import run_demo

    console.show(run_demo(), as_json=as_json)


@app.command()
def fit(
    data: a.Data,
    target: a.Target = None,
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Test data. By default, any found in DATA.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    plot: a.Plot = None,
    plot_kind: Annotated[
        Literal["auto", "fit", "predicted", "calibration", "relevance", "confusion"],
        a.choice("What to draw, for a table."),
    ] = "auto",
    as_json: a.Json = False,
    kernel: Annotated[str | None, typer.Option(metavar="NAME_OR_FILE", help=_KERNELS)] = None,
    model: Annotated[
        Literal["auto", "gp", "ridge", "logistic", "passive-aggressive"],
        a.choice("The learner. By default, ridge for arrays, and for a table gp where that is affordable."),
    ] = "auto",
    task: a.Task = "auto",
    ignore: a.Ignore = None,
    log: a.Log = None,
    categorical: a.Categorical = None,
    error: a.Error = None,
    additive: a.Additive = None,
    multiplicative: a.Multiplicative = None,
    holdout: Annotated[
        float, typer.Option(help="The share of a table's rows to score on, without --test. 0 skips it.")
    ] = 0.2,
    seed: a.Seed = 0,
    delimiter: a.Delimiter = None,
    skip_rows: a.SkipRows = None,
    encoding: a.Encoding = None,
    decimal: a.Decimal = None,
    date_format: a.DateFormat = None,
    missing: a.Missing = None,
    scale: a.Scale = "auto",
    ridge: Annotated[
        float | None, typer.Option(help="Relative to the Gram matrix's diagonal. By default, chosen by leave-one-out.")
    ] = None,
    C: Annotated[
        float | None, typer.Option("--C", help="1 / (m lambda) for logistic; the largest step for passive-aggressive.")
    ] = None,
    solver: Annotated[
        Literal["auto", "cholesky", "iterative", "low-rank", "coordinate-ascent", "exponentiated-gradient"],
        a.choice("low-rank is approximate. The last two are for logistic."),
    ] = "auto",
    n_landmarks: Annotated[int | None, typer.Option(metavar="N", help="The low-rank solver's rank.")] = None,
    tol: Annotated[float | None, typer.Option(help="The true relative residual, or duality gap, to reach.")] = None,
    max_iter: Annotated[int | None, typer.Option(help="The most iterations or passes to run.")] = None,
    dtype: a.Precision = "auto",
    memory_limit: a.MemoryLimit = None,
    cache: a.Cache = None,
    scheduler: a.Scheduler = None,
    workers: a.Workers = None,
    device: a.Device = "cpu",
) -> None:
    """Fit a model, and score it on data that it has not seen."""
    given = dict(locals())
    from widekern.cli.fit import run_fit

    options = (gathered(kind, given) for kind in (FitOptions, TableOptions, ResourceOptions))
    console.show(run_fit(data, test, out, *options), as_json=as_json)


@app.command()
def gram(
    data: a.Data,
    kernel: Annotated[str, typer.Option(metavar="NAME_OR_FILE", help="As for fit.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npy file for the training examples' Gram matrix.")],
    test_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One for the kernel between test and training examples.")
    ] = None,
    as_json: a.Json = False,
    task: a.Task = "auto",
    scale: a.Scale = "auto",
    dtype: a.Precision = "auto",
    target: a.Target = None,
    ignore: a.Ignore = None,
    log: a.Log = None,
    categorical: a.Categorical = None,
    delimiter: a.Delimiter = None,
    skip_rows: a.SkipRows = None,
    encoding: a.Encoding = None,
    decimal: a.Decimal = None,
    date_format: a.DateFormat = None,
    missing: a.Missing = None,
    memory_limit: a.MemoryLimit = None,
    cache: a.Cache = None,
    scheduler: a.Scheduler = None,
    workers: a.Workers = None,
    device: a.Device = "cpu",
) -> None:
    """Write a kernel matrix, on inputs scaled as fit scales them. Run it again to resume."""
    given = dict(locals())
    from widekern.cli.gram import run_gram

    options = (gathered(kind, given) for kind in (FitOptions, TableOptions, ResourceOptions))
    console.show(run_gram(data, out, test_out, *options), as_json=as_json)


@app.command()
def predict(
    model: a.Model,
    data: a.Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
    keep: a.Keep = None,
    delimiter: a.Delimiter = None,
    skip_rows: a.SkipRows = None,
    encoding: a.Encoding = None,
    decimal: a.Decimal = None,
    date_format: a.DateFormat = None,
    missing: a.Missing = None,
    memory_limit: a.MemoryLimit = None,
    cache: a.Cache = None,
    scheduler: a.Scheduler = None,
    workers: a.Workers = None,
    device: a.Device = "cpu",
) -> None:
    """Write predictions as CSV, with standard deviations or class probabilities where the model has them."""
    given = dict(locals())
    from widekern.cli.predict import run_predict

    run_predict(model, data, out, keep or [], gathered(TableOptions, given), gathered(ResourceOptions, given))


@app.command()
def compare(
    data: a.Data,
    target: a.Target = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME_OR_FILE", help="A kernel to rank, as for fit. Repeat for each. By default, six usual ones."
        ),
    ] = None,
    plot: a.Plot = None,
    as_json: a.Json = False,
    task: a.Task = "auto",
    ignore: a.Ignore = None,
    log: a.Log = None,
    categorical: a.Categorical = None,
    error: a.Error = None,
    additive: a.Additive = None,
    multiplicative: a.Multiplicative = None,
    seed: a.Seed = 0,
    delimiter: a.Delimiter = None,
    skip_rows: a.SkipRows = None,
    encoding: a.Encoding = None,
    decimal: a.Decimal = None,
    date_format: a.DateFormat = None,
    missing: a.Missing = None,
    memory_limit: a.MemoryLimit = None,
) -> None:
    """Rank kernels by Bayesian evidence."""
    options = gathered(TableOptions, locals())
    from widekern.cli.fit import check_outputs
    from widekern.cli.tables import compare_kernels

    check_outputs(None, plot, data)
    result = compare_kernels(data, kernel or [], task, memory_limit, options)
    text = result.pop("text")
    if as_json:
        console.show(result, as_json=True)
    else:
        print(text)


@app.command()
def info(model: a.Model, as_json: a.Json = False) -> None:
    """Describe a saved model."""
    from widekern.cli.summary import describe, load_model

    console.show(describe(load_model(model)), as_json=as_json)


@app.command()
def download(
    name: Annotated[Literal["mnist"], typer.Argument(case_sensitive=False, metavar="mnist")],
    folder: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, in your cache folder.")] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Another address that serves the same files.")
    ] = None,
) -> None:
    """Download MNIST once, check it, and print its folder."""
    from widekern.io.download import fetch_mnist

    print(fetch_mnist(folder, mirror))


def main() -> None:
    """Run a command. A user's mistake ends it with one message and status 2."""
    try:
        with warnings.catch_warnings(), shown_on(console.progress_bar):
            warnings.showwarning = console.show_warning
            app(prog_name="widekern")
    except InputError as error:
        message = with_flags(str(error))
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory; pass a lower --memory-limit"
    console.say(f"Error: {message}")
    sys.exit(2)
