"""The verbs under `labelset datasets`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from app.cli import display
from app.cli.command import add_verbs, as_verb
from app.cli.console import fail, note, print_json, warn
from app.cli.options import Address, AsJson, DataFile, Reading

Name = Annotated[str, Argument(help="The dataset's name.")]
Revision = Annotated[str, Argument(help="name, or name@revision")]


def list_(*, as_json: AsJson = False, address: Address) -> None:
    """List the datasets."""
    items = address.client().datasets()
    if as_json:
        print_json({"items": items, "next": None})
    elif items:
        display.show_datasets(items)
    else:
        note("There are no datasets yet. Make one with `labelset datasets add NAME FILE`.")


def show(name: Revision, *, as_json: AsJson = False, address: Address) -> None:
    """Show a dataset's size, columns and labels."""
    (print_json if as_json else display.show_dataset)(address.client().dataset(name))


def add(
    name: Name,
    file: DataFile,
    *,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Add a file's rows, making the dataset if need be. A row with a known id replaces the old."""
    dataset = address.client().add_rows(name, file, **reading.fields(file))
    warn(*dataset["warnings"])
    (print_json if as_json else display.show_dataset)(dataset)


def export(
    name: Revision,
    *,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            dir_okay=False,
            help="A .parquet, .csv or .xlsx.",
            show_default="NAME.parquet",
        ),
    ] = None,
    address: Address,
) -> None:
    """Save a dataset's rows."""
    output = output or Path(f"{name}.parquet")
    address.client().export_dataset(name, output)
    note(f"Wrote {output}.")


def delete(name: Name, *, address: Address) -> None:
    """Delete a dataset with all its rows. Models trained on it stay."""
    address.client().delete_dataset(name)
    print(f"Deleted the dataset {name}.")


def _without_verb(context: Context, *, as_json: AsJson = False, address: Address) -> None:
    """List the stored datasets, or add to, show, export or delete one."""
    if context.invoked_subcommand is None:
        list_(as_json=as_json, address=address)
        return
    sources = map(context.get_parameter_source, context.params)
    if any(source and source.name == "COMMANDLINE" for source in sources):
        fail(f"Put the options after `{context.invoked_subcommand}`.")


cli = Typer()
cli.callback(invoke_without_command=True)(as_verb(_without_verb))
add_verbs(cli, list_, show, add, export, delete)
