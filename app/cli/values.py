"""The text of options, read as lists, mappings and JSON."""

import csv
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.cli.console import fail


def listed(values: Iterable[str] | None) -> list[str]:
    """Split at commas as CSV does, so that a name holding one can be given in double quotes."""
    return [name for row in csv.reader(values or (), skipinitialspace=True) for name in row]


def mapping(option: str, texts: Iterable[str] | None, example: str) -> dict[str, Any] | None:
    """From KEY=VALUE settings, or JSON objects. A value that is not JSON is text."""
    pairs = []
    for text in texts or ():
        if text.lstrip().startswith("{"):
            pairs += document(option, text).items()
            continue
        key, equals, value = text.partition("=")
        if not equals:
            fail(f"Write {option} as KEY=VALUE, such as {example}, not {text!r}.")
        with suppress(ValueError):
            value = json.loads(value)
        pairs.append((key, value))
    return without_conflicts(option, pairs)


def without_conflicts(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            fail(f"{option} gives {key!r} both {found[key]} and {value}. Choose one.")
    return found or None


def document(option: str, text: str | None) -> Any:
    """JSON, given as text or as the path of a file."""
    if text is None:
        return None
    try:
        return json.loads(text if text.lstrip()[:1] in "{[" else Path(text).read_bytes())
    except OSError as error:
        fail(f"{option} takes JSON, or a file of it. Cannot read {text}: {error.strerror}.")
    except ValueError as error:
        fail(f"{option} is not valid JSON: {error}.")


def name_for(file: Path) -> str:
    """A valid name for a model, made from a file's."""
    name = re.sub("[^a-z0-9_]+", "-", file.name.partition(".")[0].lower()).strip("-")
    return (name if name[:1].isalpha() else f"model-{name}".strip("-"))[:64]
