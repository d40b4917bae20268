"""Commands and their options. The numerical stack is imported only once a command runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

import widekern
from widekern._errors import InputError
from widekern._progress import shown_on
from widekern.cli import arguments, console
from widekern.cli.flags import with_flags
from widekern.cli.options import LOGISTIC_SOLVERS, request_from

_KERNELS = (
    "stochastic, arccos, nngp, ntk, rbf, matern, brownian, polynomial, bochner, myrtle5, myrtle7, myrtle10, convnet, "
    "resnet32 or conv_stochastic, with optional parameters, as in 'stochastic:alpha=5,depth=3'. Or a formula in the "
    "inputs' own units, as in 'rbf + periodic(period=1, name=season) * matern', which may also hold periodic, "
    "rational_quadratic, sho, spectral_mixture, gibbs and linear. Or a TOML file."
)
_SOLVERS = (
    "cholesky, iterative, or low-rank, which is approximate. For gp, also state-space, for one input, or vecchia, "
    f"which is approximate. For logistic: {' or '.join(LOGISTIC_SOLVERS)}."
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
    """Declare the options that come before a command."""


@app.command()
def demo(as_json: arguments.Json = False) -> None:
    """Classify scikit-learn's bundled handwritten digits."""
    from widekern.cli.fit import run_demo

    console.show(run_demo(), as_json=as_json)


@app.command()
def fit(
    data: arguments.Data,
    target: arguments.Target = None,
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Test data. By default, any found in DATA.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    plot: arguments.Plot = None,
    plot_kind: Annotated[
        Literal["auto", "fit", "map", "predicted", "calibration", "relevance", "confusion", "effects"],
        arguments.choice("What to draw, for a table."),
    ] = "auto",
    as_json: arguments.Json = False,
    kernel: Annotated[str | None, typer.Option(metavar="NAME_OR_FILE", help=_KERNELS)] = None,
    model: Annotated[
        Literal["auto", "committee", "gp", "ridge", "logistic", "passive-aggressive"],
        arguments.choice(
            "The learner. By default, the committee for a table, or gp for a small one, a curve or a map; the image "
            "model for images; and ridge for other arrays."
        ),
    ] = "auto",
    likelihood: arguments.Likelihood = "gaussian",
    mean: arguments.Mean = None,
    effort: Annotated[
        Literal["quick", "default", "best"] | None,
        arguments.choice("How much time the committee or the image model may take."),
    ] = None,
    task: arguments.Task = "auto",
    ignore: arguments.Ignore = None,
    log: arguments.Log = None,
    categorical: arguments.Categorical = None,
    error: arguments.Error = None,
    additive: arguments.Additive = None,
    multiplicative: arguments.Multiplicative = None,
    exposure: arguments.Exposure = None,
    lonlat: arguments.LonLat = None,
    holdout: Annotated[
        float, typer.Option(help="The share of a table's rows to score on, without --test. 0 skips it.")
    ] = 0.2,
    seed: arguments.Seed = 0,
    delimiter: arguments.Delimiter = None,
    skip_rows: arguments.SkipRows = None,
    encoding: arguments.Encoding = None,
    header: arguments.Header = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    date_format: arguments.DateFormat = None,
    missing: arguments.Missing = None,
    scale: arguments.Scale = "auto",
    ridge: Annotated[
        float | None, typer.Option(help="Relative to the Gram matrix's diagonal. By default, chosen by leave-one-out.")
    ] = None,
    C: Annotated[
        float | None, typer.Option("--C", help="1 / (m lambda) for logistic; the largest step for passive-aggressive.")
    ] = None,
    solver: Annotated[str, typer.Option(metavar="NAME", help=_SOLVERS)] = "auto",
    n_landmarks: Annotated[int | None, typer.Option(metavar="N", help="The low-rank solver's rank.")] = None,
    tol: Annotated[float | None, typer.Option(help="The true relative residual, or duality gap, to reach.")] = None,
    max_iter: Annotated[int | None, typer.Option(help="The most iterations or passes to run.")] = None,
    dtype: arguments.Precision = "auto",
    memory_limit: arguments.MemoryLimit = None,
    cache: arguments.Cache = None,
    scheduler: arguments.Scheduler = None,
    workers: arguments.Workers = None,
    device: arguments.Device = "cpu",
) -> None:
    """Fit a model, and score it on data that it has not seen."""
    request = request_from(locals())
    from widekern.cli.fit import run_fit

    console.show(run_fit(request), as_json=as_json)


@app.command()
def gram(
    data: arguments.Data,
    kernel: Annotated[str, typer.Option(metavar="NAME_OR_FILE", help="As for fit.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npy file for the training examples' Gram matrix.")],
    test_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One for the kernel between test and training examples.")
    ] = None,
    as_json: arguments.Json = False,
    task: arguments.Task = "auto",
    scale: arguments.Scale = "auto",
    dtype: arguments.Precision = "auto",
    target: arguments.Target = None,
    ignore: arguments.Ignore = None,
    log: arguments.Log = None,
    categorical: arguments.Categorical = None,
    delimiter: arguments.Delimiter = None,
    skip_rows: arguments.SkipRows = None,
    encoding: arguments.Encoding = None,
    header: arguments.Header = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    date_format: arguments.DateFormat = None,
    missing: arguments.Missing = None,
    memory_limit: arguments.MemoryLimit = None,
    cache: arguments.Cache = None,
    scheduler: arguments.Scheduler = None,
    workers: arguments.Workers = None,
    device: arguments.Device = "cpu",
) -> None:
    """Write a kernel matrix, on inputs scaled as fit scales them. Run it again to resume."""
    request = request_from(locals())
    from widekern.cli.gram import run_gram

    console.show(run_gram(request, test_out), as_json=as_json)


@app.command()
def predict(
    model: arguments.Model,
    data: arguments.Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, standard output.")] = None,
    keep: arguments.Keep = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add the interval of a new observation, at a level such as 0.95."),
    ] = None,
    derivative: Annotated[
        bool, typer.Option("--derivative", help="Add the derivative by each number and date, with its error.")
    ] = False,
    components: Annotated[
        bool,
        typer.Option("--components", help="Add the mean and each term of the kernel's formula, with their errors."),
    ] = False,
    replicas: Annotated[
        int | None,
        typer.Option(
            min=1, max=100_000, metavar="N", help="Add N draws of the function, each with hyperparameters of its own."
        ),
    ] = None,
    seed: arguments.Seed = 0,
    delimiter: arguments.Delimiter = None,
    skip_rows: arguments.SkipRows = None,
    encoding: arguments.Encoding = None,
    header: arguments.Header = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    date_format: arguments.DateFormat = None,
    missing: arguments.Missing = None,
    memory_limit: arguments.MemoryLimit = None,
    cache: arguments.Cache = None,
    scheduler: arguments.Scheduler = None,
    workers: arguments.Workers = None,
    device: arguments.Device = "cpu",
) -> None:
    """Write predictions as CSV, with standard deviations or class probabilities where the model has them.

    A table is read as the model's training file was, unless an option says otherwise.
    """
    request = request_from(locals())
    from widekern.cli.predict import run_predict

    run_predict(model, request)


@app.command()
def compare(
    data: arguments.Data,
    target: arguments.Target = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME_OR_FILE", help="A kernel to rank, as for fit. Repeat for each. By default, six usual ones."
        ),
    ] = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
    task: arguments.Task = "auto",
    ignore: arguments.Ignore = None,
    log: arguments.Log = None,
    categorical: arguments.Categorical = None,
    error: arguments.Error = None,
    additive: arguments.Additive = None,
    multiplicative: arguments.Multiplicative = None,
    likelihood: arguments.Likelihood = "gaussian",
    mean: arguments.Mean = None,
    exposure: arguments.Exposure = None,
    lonlat: arguments.LonLat = None,
    solver: Annotated[
        Literal["auto", "state-space", "vecchia"],
        arguments.choice("The last two use every row of a series or a map. Otherwise that may be a sample."),
    ] = "auto",
    seed: arguments.Seed = 0,
    delimiter: arguments.Delimiter = None,
    skip_rows: arguments.SkipRows = None,
    encoding: arguments.Encoding = None,
    header: arguments.Header = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    date_format: arguments.DateFormat = None,
    missing: arguments.Missing = None,
    memory_limit: arguments.MemoryLimit = None,
) -> None:
    """Rank kernels by Bayesian evidence."""
    request = request_from(locals() | {"kernel": None})
    from widekern.cli.compare import describe_comparison, run_compare

    comparison = run_compare(request, kernel or [])
    if as_json:
        console.show(describe_comparison(comparison), as_json=True)
    else:
        print(comparison)


@app.command()
def explain(
    model: arguments.Model,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="The inputs whose effects to give. By default, the five that matter most."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the effects here, as CSV.")] = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> None:
    """Say which inputs matter to a table's model, and give each one's effect with its band."""
    from widekern.cli.explain import run_explain

    run_explain(model, column or [], out, plot, as_json=as_json)


@app.command()
def info(model: arguments.Model, as_json: arguments.Json = False) -> None:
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
