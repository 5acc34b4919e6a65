"""The verbs under `labelset datasets`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from app.cli import display
from app.cli.command import add_verbs, as_verb, without_conflicts
from app.cli.console import fail, note, print_json, warn
from app.cli.options import Address, AsJson, DataFile, Output, ReadingFlags, table_format
from app.cli.predicting import write_rows
from labelset.messages import count
from labelset.predictions import with_review_column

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
    reading: ReadingFlags,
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


def labels(
    name: Name,
    *,
    add: Annotated[
        list[str] | None,
        Option(metavar="LABEL[=DESCRIPTION]", help="A new one is unknown in the earlier rows."),
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Onto a label that exists, it merges.")
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="LABEL", help="From every row.")] = None,
    locked: Annotated[
        bool | None, Option("--lock/--unlock", help="Whether rows with other labels are refused.")
    ] = None,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """Add, rename, merge, remove or lock labels. Repeat an option for several."""
    if lone := [text for text in rename or () if "=" not in text]:
        fail(f"Give --rename both names, as in --rename '{lone[0]}=NEW'.")
    dataset = address.client().change_labels(
        name,
        add=without_conflicts("--add", (_halves(text) for text in add or ())),
        rename=without_conflicts("--rename", (_halves(text) for text in rename or ())),
        remove=remove or (),
        locked=locked,
    )
    (print_json if as_json else display.show_dataset)(dataset)


def _halves(text: str) -> tuple[str, str]:
    left, _, right = text.partition("=")
    return left, right


def next_(
    name: Name,
    *,
    model: Annotated[
        str | None, Option(help="That suggests and picks.", show_default="the dataset's draft")
    ] = None,
    limit: Annotated[int, Option(help="How many rows.")] = 10,
    reviewer: Annotated[
        str | None, Option(metavar="NAME", help="Hold the rows for this person.")
    ] = None,
    label: Annotated[str | None, Option(help="Rows in which this label is unknown.")] = None,
    output: Output = None,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """Pick the rows to label next. Correct the file's `labels`, mark `reviewed`, and add it."""
    format, client = table_format(output) if output else None, address.client()
    if output and label:
        fail("A file's `labels` replace all of a row's. Leave out either --label or -o.")
    items = client.next_rows(name, model=model, limit=limit, reviewer=reviewer, label=label)
    if as_json:
        print_json({"items": items})
    dataset = client.dataset(name)
    # With no model, a blank would pass for the answer that no label applies.
    is_guessed = any(item["suggested"] for item in items)
    rows = [
        {dataset["id_column"]: item["id"], **item["features"]}
        | {"labels": item["suggested"] if is_guessed else "?", "picked_as": item["reason"]}
        for item in items
    ]
    if output and format:
        rows = with_review_column(rows)
        write_rows(output, format, [rows], dataset["labels"], (dataset["id_column"], "labels"))
        note(f"Wrote {output}: {count(len(rows), 'row')} to label.")
    elif not as_json:
        display.show_rows(rows)


def erase(
    name: Name,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The rows' ids.")],
    *,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """Remove rows from every revision and from the store. Models trained on them stay."""
    erasure = address.client().erase_rows(name, ids)
    warn(*erasure["warnings"])
    print_json(erasure) if as_json else print(f"Erased {count(erasure['erased'], 'row')}.")


def delete(name: Name, *, address: Address) -> None:
    """Delete a dataset with all its rows. Models trained on it stay."""
    address.client().delete_dataset(name)
    print(f"Deleted the dataset {name}.")


def _without_verb(context: Context, *, as_json: AsJson = False, address: Address) -> None:
    """List the stored datasets, or show, change, export or delete one."""
    if context.invoked_subcommand is None:
        list_(as_json=as_json, address=address)
        return
    sources = map(context.get_parameter_source, context.params)
    if any(source and source.name == "COMMANDLINE" for source in sources):
        fail(f"Put the options after `{context.invoked_subcommand}`.")


cli = Typer()
cli.callback(invoke_without_command=True)(as_verb(_without_verb))
add_verbs(cli, list_, show, add, next_, labels, export, erase, delete)
