"""The `pcadetect` command. Each subcommand imports what it needs only when it runs."""

import os
import sys
import warnings
from typing import Annotated

import typer

from pcadetect import __version__
from pcadetect.cli.commands.batch import batch
from pcadetect.cli.commands.cohort import cohort
from pcadetect.cli.commands.compare import compare
from pcadetect.cli.commands.demo import demo
from pcadetect.cli.commands.download import download
from pcadetect.cli.commands.evaluate import evaluate
from pcadetect.cli.commands.features import features
from pcadetect.cli.commands.inspect import inspect
from pcadetect.cli.commands.predict import predict
from pcadetect.cli.commands.recalibrate import recalibrate
from pcadetect.cli.commands.run import run, update
from pcadetect.cli.commands.send import send
from pcadetect.cli.commands.slide import slide
from pcadetect.cli.commands.train import train
from pcadetect.cli.commands.worker import worker
from pcadetect.cli.options import CommandWithPoints
from pcadetect.errors import exit_on_input_error

# Tracebacks stay plain: Typer's own can print local variables, and so a patient's name.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(inspect)
app.command(cls=CommandWithPoints)(run)
app.command(cls=CommandWithPoints)(update)
app.command()(send)
app.command()(batch)
app.command()(features)
app.command()(train)
app.command()(predict)
app.command()(evaluate)
app.command()(cohort)
app.command()(recalibrate)
app.command()(compare)
app.command()(slide)
app.command()(download)
app.command(hidden=True)(worker)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Find the gland, zones and suspicious lesions in a prostate MRI. For research; not a medical device."""
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    """Run the command line. An InputError prints its message and exits with status 2."""
    if not sys.warnoptions:
        # Library warnings are for developers, who see them with -W. Child processes inherit the variable.
        warnings.simplefilter("ignore")
        os.environ["PYTHONWARNINGS"] = "ignore"
    with exit_on_input_error():
        app(prog_name="pcadetect")
