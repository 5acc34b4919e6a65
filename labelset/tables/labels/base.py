"""The one form that labels take, whatever their layout was."""

from dataclasses import dataclass
from typing import Annotated

from scipy.sparse import csr_array

from core.arrays import Bools, Ints


@dataclass(frozen=True)
class Labels:
    """The items of which some label is known. With a model, its labels come first."""

    names: tuple[str, ...]
    on: Annotated[Bools | csr_array, "items labels"]
    """Sparse if the labels are many. False where a label is unknown."""
    known: Annotated[Bools, "items labels"] | None
    """None if every cell is."""
    rows: Annotated[Ints, "items"]
    """The row of the source that holds each item's features, in ascending order."""
    left_out: int
    columns: tuple[str, ...] = ()
    """The columns of the table that held the labels."""
