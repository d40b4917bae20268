"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def choice(text: str) -> Any:
    """Return an option whose few values may be typed in any letter case."""
    return typer.Option(case_sensitive=False, help=text)


def _columns(text: str) -> Any:
    return typer.Option(metavar="COLS", help=text)


Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (text, Excel, ARFF or Parquet), an .npz file, or a folder: of images with a subfolder for each "
        "class, of CIFAR's binary batches, or of IDX files named as MNIST's.",
    ),
]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file written by 'widekern fit --out' or widekern.save.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
MemoryLimit = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="For the whole process, such as 2GB. By default, most of the free memory."),
]
Cache = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep the kernel's tiles here, to resume from and to use again.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=256, metavar="N", help="Start a local Dask cluster of N one-thread workers.")
]
Device = Annotated[Literal["cpu", "cuda"], choice("cuda works on an NVIDIA GPU.")]
Scale = Annotated[Literal["auto", "unit", "standard", "global", "max", "zca", "none"], choice("How to scale arrays.")]
Precision = Annotated[Literal["auto", "float32", "float64"], choice("The Gram matrix's precision.")]
Task = Annotated[Literal["auto", "classification", "regression"], choice("By default, told from the targets.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a picture: .png, .pdf or .svg.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="For the choice of held-out and sampled rows, and for replicas.")
]

Target = Annotated[str | None, typer.Option(metavar="COL", help="The table's column to predict.")]
Ignore = Annotated[list[str] | None, _columns("Columns to leave out. COLS takes commas and the wildcards * and ?.")]
Log = Annotated[list[str] | None, _columns("Inputs, or the target, to put on a log scale.")]
Categorical = Annotated[list[str] | None, _columns("Columns to treat as categories even if they hold numbers.")]
Error = Annotated[list[str] | None, _columns("The target's independent errors. Several are added in quadrature.")]
Additive = Annotated[list[str] | None, _columns("Correlated systematic errors, in the target's units.")]
Multiplicative = Annotated[list[str] | None, _columns("Correlated systematic errors that scale with the target.")]
Exposure = Annotated[
    str | None, typer.Option(metavar="COL", help="For counts, the time, area or population behind each of them.")
]
LonLat = Annotated[
    str | None,
    typer.Option(metavar="LON,LAT", help="A longitude and a latitude in degrees, to measure distances on the globe."),
]
Likelihood = Annotated[
    Literal["gaussian", "student-t", "poisson", "heteroscedastic"],
    choice("The scatter: student-t withstands outliers, poisson is for counts, and heteroscedastic noise varies."),
]
Mean = Annotated[
    str | None,
    typer.Option(
        "--mean",
        metavar="FORM",
        help="The prior mean: zero or a number; or, to be fitted, constant, linear, quadratic or polynomial:degree=N.",
    ),
]

Delimiter = Annotated[
    str | None, typer.Option(metavar="CHAR", help="What separates cells, or 'tab', or 'space' for any run of blanks.")
]
SkipRows = Annotated[int | None, typer.Option(min=0, metavar="N", help="Lines above the header.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16. By default, UTF-8.")]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", show_default=False, help="Whether a row names the columns. If not, they are 1, 2, ..."
    ),
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="The name or number of a workbook's sheet, or of a HEPData table.")
]
Decimal = Annotated[str | None, typer.Option(metavar="CHAR", help="The decimal mark: . or ,")]
DateFormat = Annotated[str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="More text that means no value. Repeat for several.")
]
Keep = Annotated[list[str] | None, _columns("Columns, such as identifiers, to copy to the output.")]
