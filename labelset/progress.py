"""A progress bar on standard error, for terminals and notebooks."""

import sys
from typing import Self

_WIDTH = 30


def is_watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class ProgressBar:
    """One line that is redrawn in place, and erased at the end."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown, self._line = is_shown, ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def update(self, title: str, done: int, total: int, note: str = "") -> None:
        share = min(done / max(total, 1), 1)
        self._draw(f"{title} [{'#' * round(share * _WIDTH):-<{_WIDTH}}] {share:4.0%} {note}")

    def _draw(self, line: str) -> None:
        if self._is_shown and line != self._line:
            print(f"\r{line:<{len(self._line)}}\r", end="", file=sys.stderr, flush=True)
            self._line = line
