"""Turning functions into verbs."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

from typer import Typer
from typer.core import TyperCommand, TyperOption

from app.cli.advice import advice
from app.cli.console import fail
from labelset import LabelsetError

Verb = Callable[..., None]


def add_verbs(cli: Typer, *verbs: Verb, panel: str | None = None) -> None:
    for verb in verbs:
        name = verb.__name__.removesuffix("_")
        cli.command(name, cls=_NoRepeats, rich_help_panel=panel)(as_verb(verb))


def as_verb(verb: Verb) -> Verb:
    """Show the fields of each dataclass parameter as options, and word the client's errors."""
    own = inspect.signature(verb).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [member for name, p in own.items() for member in members.get(name, {name: p}).values()]

    @wraps(verb)
    def flattened(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{member: options.pop(member) for member in members[name]})
        try:
            verb(**options)
        except LabelsetError as error:
            fail(advice(error))

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    flattened.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return flattened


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
