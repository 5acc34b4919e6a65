"""Messages for the person at the terminal. They go to standard error, leaving results alone."""

import json
from typing import NoReturn

import typer

from app.cli.advice import in_command_terms


def note(message: str) -> None:
    typer.echo(printable(message), err=True)


def warn(*messages: str) -> None:
    for message in messages:
        typer.secho(f"Warning: {printable(in_command_terms(message))}", err=True, fg="yellow")


def fail(message: str) -> NoReturn:
    typer.secho(f"Error: {printable(message)}", err=True, fg="red")
    raise typer.Exit(1)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """Names come from users' files, and must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
