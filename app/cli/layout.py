"""Tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.cli.console import printable

_MOST_NAMES = 12
_PIPED_WIDTH = 1_000


def show(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    lines = [[Text(printable(_text(cell))) for cell in row] for row in rows]
    titles = headings or [""] * len(lines[0])
    columns = [Column(Text(printable(title)), overflow="fold") for title in titles]
    style = box.SIMPLE_HEAD if headings else None
    table = Table(*columns, box=style, show_header=bool(headings), show_edge=False, pad_edge=False)
    for line in lines:
        table.add_row(*line)
    console = Console() if Console().is_terminal else Console(width=_PIPED_WIDTH)
    console.print(table)
    console.print()


def show_facts(facts: Mapping[str, object]) -> None:
    """A name and a value on each line. Empty values are left out."""
    show(None, [(name, value) for name, value in facts.items() if value])


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")


def _text(cell: object) -> str:
    match cell:
        case None:
            return "-"
        case bool():
            return str(cell).lower()
        case float():
            return f"{cell:.3f}"
        case list():
            return "|".join(cell)
    return str(cell)
