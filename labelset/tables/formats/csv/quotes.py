"""CSV text whose quotes Arrow can be trusted with, cut only where none is open.

Left alone, Arrow lets a quote that is never closed swallow the rows after it, and reads a quote
after a space as text.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from labelset.errors import InvalidDataError
from labelset.tables.formats.text_file import LONGEST_LINE, Block


def with_closed_quotes(
    blocks: Iterable[Block], delimiter: str, least_bytes: int
) -> Iterator[bytes]:
    def pattern(template: str) -> re.Pattern[bytes]:
        return re.compile(template.replace(",", re.escape(delimiter)).encode())

    inside = r'(?:[^"]++|"")*+'
    closed_on_its_line = r'"(?:[^"\n]++|"")*+"'
    quoted = rf'(?<![^,\n])(?:{closed_on_its_line}|"{inside}"(?= *[,\n]))'
    records = pattern(rf'(?:(?:[^"\n]++|{quoted}|(?<=[^,\n])")*+\n)*+')
    padded = pattern(rf'(?<![^,\n]) *+("{inside}(?:"|\Z))')

    def cut(text: bytes) -> tuple[bytes, bytes]:
        if b'"' not in text or _is_neatly_quoted(text, delimiter):
            return text, b""
        if delimiter != " " and b' "' in text:
            text = padded.sub(rb"\1", text)  # Arrow knows a quote only at the very start of a cell
        end = found.end() if (found := records.match(text)) else 0
        return text[:end], text[end:]

    rest, last_line = b"", 0
    for block in blocks:
        rest, last_line = rest + block.text, block.last_line
        if len(rest) >= least_bytes:
            whole, rest = cut(rest)
            yield whole
            if len(rest) > LONGEST_LINE:
                break
    whole, rest = cut(rest)
    if rest:
        line = last_line - rest.count(b"\n") + 1
        raise InvalidDataError(
            f"The row on line {line:,} opens a quote that is not closed at the end of a cell. "
            'Close it; inside quotes, write " twice.'
        )
    yield whole


def _is_neatly_quoted(lines: bytes, delimiter: str) -> bool:
    """Whether quotes come in pairs around whole cells. Much quicker than the patterns."""
    letters = np.frombuffer(lines, np.uint8)
    quotes = np.flatnonzero(letters == ord('"'))
    # A doubled quote passes for two pairs that touch. Before the first line comes the last's end.
    is_edge = np.isin(np.arange(256), list(f'{delimiter}\n"'.encode()))
    before, after = letters.take(quotes[::2] - 1), letters.take(quotes[1::2] + 1)
    return len(before) == len(after) and bool(
        is_edge.take(before).all() & is_edge.take(after).all()
    )
