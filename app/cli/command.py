"""Turning functions into verbs, whose flags follow from the library's options."""

import csv
import inspect
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer import Option, Typer
from typer.core import TyperCommand, TyperOption

from app.cli.console import advice, fail, flag_of, in_command_terms, warn
from labelset import LabelsetError
from labelset.label_list import as_descriptions
from labelset.options import Shape, plain_type, shape_of

Verb = Callable[..., None]


@dataclass(frozen=True)
class Flags:
    """Annotates a parameter that gets those of a model's fields that were given as flags."""

    model: type[BaseModel]
    panel: str | None = None
    without: tuple[str, ...] = ()


class _Group(NamedTuple):
    """Several flags that make up one argument of a verb."""

    members: list[inspect.Parameter]
    build: Callable[..., Any]


def add_verbs(cli: Typer, *verbs: Verb, panel: str | None = None) -> None:
    for verb in verbs:
        name = verb.__name__.removesuffix("_")
        cli.command(name, cls=_NoRepeats, rich_help_panel=panel)(as_verb(verb))


def as_verb(verb: Verb) -> Verb:
    """Spread each group of options out as flags, and word the errors and the warnings."""
    signature = _spread(verb)

    @wraps(verb)
    def flattened(**options: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            try:
                signature.build(**options)
            except LabelsetError as error:
                fail(advice(error))

    keywords = [member.replace(kind=member.KEYWORD_ONLY) for member in signature.members]
    flattened.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flattened.__annotations__ = {member.name: member.annotation for member in keywords}
    return flattened


def _spread(target: Callable[..., Any]) -> _Group:
    """A function or a dataclass, with its `Flags` and dataclass parameters spread out."""
    groups = {name: _group_of(p) for name, p in inspect.signature(target).parameters.items()}

    def build(**options: Any) -> Any:
        return target(
            **{
                name: group.build(**{member.name: options[member.name] for member in group.members})
                for name, group in groups.items()
            }
        )

    return _Group([member for group in groups.values() for member in group.members], build)


def _group_of(parameter: inspect.Parameter) -> _Group:
    if is_dataclass(kind := parameter.annotation):
        return _spread(kind)  # type: ignore[arg-type]
    flags = next((each for each in get_args(kind) if isinstance(each, Flags)), None)
    if flags is None:
        return _Group([parameter], lambda **options: options[parameter.name])
    fields = {n: field for n, field in flags.model.model_fields.items() if n not in flags.without}

    def build(**options: Any) -> dict[str, Any]:
        given = {name: value for name, value in options.items() if value not in (None, [])}
        return {n: _value(n, shape_of(fields[n].annotation), value) for n, value in given.items()}

    return _Group([_flag(name, field, flags.panel) for name, field in fields.items()], build)


def _flag(name: str, field: FieldInfo, panel: str | None) -> inspect.Parameter:
    kind, shape = plain_type(field.annotation), shape_of(field.annotation)
    names = list(dict.fromkeys([flag_of(name), f"--{name.replace('_', '-')}"]))
    help, metavar = in_command_terms(field.description or ""), None
    match shape:
        case "names":
            kind, metavar = list[str], "COLUMN"
        case "mapping" if name == "label_descriptions":
            kind, metavar = list[str], "FILE"
            help = f"{help} JSON, a CSV of two columns or a name on each line; or NAME=TEXT."
        case "mapping":
            kind, metavar = list[str], "KEY=VALUE"
        case "document":
            kind, metavar, help = str, "JSON", f"{help} Or a file of it."
        case "file":
            kind, metavar = Path, "FILE"
        case _ if get_origin(kind) is Literal:
            kind, help = str, f"{help} One of {', '.join(get_args(kind))}."
        case _ if kind is bool and field.default is not False:
            names = [f"{names[0]}/--no-{names[0][2:]}"]
        case _ if name.endswith("_column"):
            metavar = "COLUMN"
    default = str(field.default) if type(field.default) in (int, str) else False
    option = Option(*names, help=help, metavar=metavar, show_default=default, rich_help_panel=panel)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


class _NoRepeats(TyperCommand):
    """Refuses a second value for an option that takes one, where typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count == 1 or not isinstance(option, TyperOption) or option.multiple:
                continue
            if option.name == "model":
                ctx.fail(
                    "Give --model once. To compare two models: "
                    "labelset compare FILE --model NEW --baseline OLD"
                )
            if option.secondary_opts or not option.is_flag:
                ctx.fail(f"Give {' or '.join(option.opts + option.secondary_opts)} only once.")
        return super().parse_args(ctx, args)


# The text of flags, read as lists, mappings and JSON


def _value(name: str, shape: Shape, given: Any) -> Any:
    match shape:
        case "names":
            return listed(given)
        case "mapping" if name == "label_descriptions":
            return _descriptions(flag_of(name), given)
        case "mapping":
            return _mapping(flag_of(name), given)
        case "document":
            return document(flag_of(name), given)
    return given


def listed(values: Iterable[str] | None) -> list[str]:
    """Split at commas as CSV does, so that a name holding one can be given in double quotes."""
    return [name for row in csv.reader(values or (), skipinitialspace=True) for name in row]


def _mapping(flag: str, texts: Iterable[str]) -> dict[str, Any]:
    """From KEY=VALUE settings, or JSON objects. A value that is not JSON is text."""
    pairs = []
    for text in texts:
        if text.lstrip().startswith("{"):
            pairs += document(flag, text).items()
            continue
        key, equals, value = text.partition("=")
        if not equals:
            fail(f"Write {flag} as KEY=VALUE, or as a JSON object, not {text!r}.")
        with suppress(ValueError):
            value = json.loads(value)
        pairs.append((key, value))
    return without_conflicts(flag, pairs)


def _descriptions(flag: str, texts: Iterable[str]) -> dict[str, str]:
    pairs: list[tuple[str, str]] = []
    for text in texts:
        if text.lstrip()[:1] in "{[":
            pairs += as_descriptions(document(flag, text)).items()
        elif "=" in text and not os.path.exists(text):  # noqa: PTH110  (may be too long)
            pairs.append(text.partition("=")[::2])
        else:
            pairs += as_descriptions(text).items()
    return without_conflicts(flag, pairs)


def without_conflicts(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            fail(f"{flag} gives {key!r} both {found[key]} and {value}. Choose one.")
    return found


def document(flag: str, text: str) -> Any:
    """JSON, given as text or as the path of a file."""
    try:
        return json.loads(text if text.lstrip()[:1] in "{[" else Path(text).read_bytes())
    except OSError as error:
        fail(f"{flag} takes JSON, or a file of it. Cannot read {text}: {error.strerror}.")
    except ValueError as error:
        fail(f"{flag} is not valid JSON: {error}.")
