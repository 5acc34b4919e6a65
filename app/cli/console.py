"""Messages for the person at the terminal. They go to standard error, leaving results alone."""

import json
import re
from typing import NoReturn

import typer
from labelset import LabelsetError

_ADVICE = {
    "unreachable": "Start one with `labelset serve`, or give its address with --url.",
    "wrong_service": "Check --url.",
    "connection_failed": "Try again.",
}
_SAME_NAMES = (
    "allow_empty date_order group_column id_column known_labels label_values labels_xml "
    "tag_separator time_column top_k top_labels weight_column"
)
_COMMAND_TERMS = {
    **{field: f"--{field.replace('_', '-')}" for field in _SAME_NAMES.split()},
    "label_columns": "--labels",
    "ignore_columns": "--ignore",
    "keep_columns": "--keep",
    "feature_types": "--categorical, --numeric, --text, --date, --list or --vector",
    "header=false": "--no-header",
    "?all=true": " --all",
    "GET /models/{ref}/file": "`labelset export`",
    "POST /models/{ref}/calibration": "`labelset calibrate`",
    "GET /models": "`labelset models`",
    "GET /datasets": "`labelset datasets`",
    "GET /jobs": "`labelset jobs`",
    "POST /train": "`labelset train`",
}
# A quoted name is the user's own, and is matched only to be left as it is.
_TERM = re.compile(
    rf"(?<!\w)'[^']*'|\?all=true|(?<!\w)(?:{'|'.join(map(re.escape, _COMMAND_TERMS))})(?![\w/])"
)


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


def advice(error: LabelsetError) -> str:
    if error.code == "unauthorized":
        return "The service needs a valid key. Give it with --key, or in LABELSET_KEY."
    return f"{in_command_terms(error.detail)} {_ADVICE.get(error.code, '')}".rstrip()


def in_command_terms(message: str) -> str:
    """The service's advice names form fields and routes; here the user has flags and verbs."""
    return _TERM.sub(lambda term: _COMMAND_TERMS.get(term[0], term[0]), message)
