"""Options and terminal output shared by the commands that train and evaluate models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcadetect.errors import InputError

if TYPE_CHECKING:
    from pcadetect.evaluation.intervals import Estimate

Model = Annotated[
    str, typer.Argument(help="A model folder, or the name of a shipped model, such as radiomics.")
]
Label = Annotated[str | None, typer.Option(help="A column to learn, in place of the task's own.")]
Positive = Annotated[
    str | None, typer.Option(help="The label's value, or the class folder, that counts as yes.")
]
Time = Annotated[
    str | None, typer.Option(help="The column with the follow-up time of an event in --label, or none.")
]
Horizon = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The time by which the event is predicted, in that column's unit."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Any setting of the method. Repeatable."),
]
Device = Annotated[str, typer.Option(help="auto (a CUDA GPU if there is one), cpu, cuda or cuda:N.")]
_CLASS_DIRECTORY_PANEL = "For class folders of PNG or JPEG slices"
Patients = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE", help="Has the columns file and patient.", rich_help_panel=_CLASS_DIRECTORY_PANEL
    ),
]
PatientPattern = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        help="Finds the patient in a file's name, as ^(.+?)_ does.",
        rich_help_panel=_CLASS_DIRECTORY_PANEL,
    ),
]
_DASK_PANEL = "Parallel work"
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, max=256, help="Local processes. By default, one for each core.", rich_help_panel=_DASK_PANEL
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="A Dask scheduler whose workers share your files.",
        rich_help_panel=_DASK_PANEL,
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what this command wrote there before.")]


def merge_method_options(settings: Sequence[str] | None, **named: str | None) -> dict[str, str]:
    """Merge the dedicated options in `named` with the NAME=VALUE `settings` of `--set`."""
    options = {name: value for name, value in named.items() if value is not None}
    for text in settings or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set {text} has no value. Write it as NAME=VALUE, as in head=forest.")
        options[name.strip().replace("-", "_")] = value.strip()
    return options


def replace_control_characters(text: str) -> str:
    """Replace non-printable characters with spaces, so that `text` cannot inject terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_line(text: str) -> None:
    typer.echo(replace_control_characters(text))


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Print `rows` with the headings `columns`, by default the first row's keys."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    headings = columns or list(rows[0])
    table = Table(
        *(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows:
        table.add_row(*(str(row.get(heading, "")) for heading in headings))
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_metrics(metrics: Mapping[str, "Estimate"], lines: Sequence[str]) -> None:
    """Print a table of `metrics`, and then `lines`."""
    from pcadetect.evaluation.intervals import format_metric_rows
    from pcadetect.evaluation.metrics import TITLES

    print_table(format_metric_rows({TITLES.get(name, name): metric for name, metric in metrics.items()}))
    for line in lines:
        print_line(line)
