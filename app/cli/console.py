"""Messages for the person at the terminal. They go to standard error, leaving results alone."""

import json
import re
from typing import NoReturn

import typer

from labelset import LabelsetError

_SHORT_FLAGS = {
    "label_columns": "labels",
    "ignore_columns": "ignore",
    "keep_columns": "keep",
    "params": "param",
}
_VERBS = {
    r"DELETE /models/(\S+)/aliases/(\S+)": r"delete \1 --alias \2",
    r"DELETE /models/(\S+)\?all=true": r"delete \1 --all",
    r"GET /models/\S+/file": "export",
    r"GET /jobs/(\w+)\S*": r"jobs \1",
    r"POST /jobs/(\w+)/cancel": r"jobs \1 --cancel",
    r"GET /datasets/(\S+)/next": r"datasets next \1",
    r"GET /(models|datasets|jobs)": r"\1",
    r"POST /datasets/\S+/rows": "datasets add",
    r"POST /models/\S+/calibration": "calibrate",
}
_NEXT_STEPS = {
    "unreachable": (
        "Either start one with `labelset serve` (or give its address with --url), or do without: "
        "`labelset train FILE -o MODEL.safetensors`, then --model MODEL.safetensors."
    ),
    "wrong_service": "Check --url.",
    "connection_failed": "Try again.",
}
# What stands in single quotes is the user's own, and is matched only to be left alone.
_MARKED = re.compile(r"(?<!\w)'[^']*'|`([^`]+)`")
_OPTION = re.compile(r"([a-z_]+)(?:\.([a-z_]+))?(?:=(.+))?")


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
    return f"{in_command_terms(error.detail)} {_NEXT_STEPS.get(error.code, '')}".rstrip()


def in_command_terms(message: str) -> str:
    """A message marks each option or route with backticks. Here they are flags and verbs."""
    return _MARKED.sub(lambda found: _spelled(found[1]) if found[1] else found[0], message)


def flag_of(option: str) -> str:
    return f"--{_SHORT_FLAGS.get(option, option).replace('_', '-')}"


def _spelled(marked: str) -> str:
    for route, verb in _VERBS.items():
        if found := re.fullmatch(route, marked):
            return f"`labelset {found.expand(verb)}`"
    if not (option := _OPTION.fullmatch(marked)):
        return f"`{marked}`"
    name, key, value = option.groups()
    flag = flag_of(name)
    if key:
        return f"{flag} {key}={value}" if value else f"{flag} {key}"
    if name == "feature_types" and value:
        return f"--{value}"
    return {None: flag, "true": flag, "false": f"--no-{flag[2:]}"}.get(value, f"{flag} {value}")
