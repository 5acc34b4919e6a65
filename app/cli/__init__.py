"""The `labelset` command. Heavy imports wait until a verb needs them, to keep it quick."""

from typing import Annotated

import typer

from app.cli import datasets, jobs, models, predicting, serving, training
from app.cli.command import add_verbs
from app.processes import pin_blas
from labelset import __version__

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

add_verbs(cli, serving.serve, serving.worker, panel="Run the service")
add_verbs(cli, training.train, predicting.predict, training.calibrate, panel="Train and predict")
add_verbs(
    cli,
    training.evaluate,
    training.compare,
    training.audit,
    training.drift,
    panel="Check models and data",
)
_STORED = "Manage what is stored"
add_verbs(
    cli,
    models.models,
    models.promote,
    models.export,
    models.import_,
    models.delete,
    jobs.jobs,
    panel=_STORED,
)
cli.add_typer(datasets.cli, name="datasets", rich_help_panel=_STORED)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"labelset {__version__}")
        raise typer.Exit


@cli.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Predict the most probable set of labels, with its joint probability."""


def main() -> None:
    pin_blas()
    cli(prog_name="labelset")
