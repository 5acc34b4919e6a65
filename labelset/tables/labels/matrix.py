"""Labels as a matrix, whatever their layout was, and when two spellings are one label."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Ints
from labelset.errors import InvalidDataError
from labelset.limits import Limits
from labelset.messages import listing
from labelset.tables.context import Context
from labelset.tables.spelling import normal_form

_BYTES_PER_STORED_CELL = 8


@dataclass(frozen=True)
class LabelMatrix:
    """Sparse, as there may be tens of thousands of labels."""

    names: tuple[str, ...]
    on: csr_array
    unknown: csr_array
    """Single cells that are unknown, in rows that are labelled."""
    is_labelled: Bools
    """The rows of which any label is known."""
    from_tags: bool
    """Tags rule out every label that they omit; 0/1 columns speak only for themselves."""
    are_listed: bool = False
    """Whether the cells were lists, in which no name can hide a separator."""

    @classmethod
    def of_tags(
        cls, rows: Sequence[Sequence[str] | None], limits: Limits, order: Iterable[str] = ()
    ) -> "LabelMatrix":
        """None is a row whose labels are unknown. Labels follow `order`, then first appearance."""
        tags = [tag for row in rows for tag in row or ()]
        places = {name: place for place, name in enumerate(dict.fromkeys(chain(order, tags)))}
        limits.check("max_labels", len(places), "labels")
        owners = np.arange(len(rows)).repeat([len(row or ()) for row in rows])
        on = indicator_matrix(owners, [places[tag] for tag in tags], (len(rows), len(places)))
        is_labelled = np.array([row is not None for row in rows], bool)
        return cls(tuple(places), on, csr_array(on.shape, dtype=bool), is_labelled, from_tags=True)

    def take(self, rows: Ints, limits: Limits) -> "LabelMatrix":
        stored = sum(int(np.diff(cells.indptr)[rows].sum()) for cells in (self.on, self.unknown))
        limits.check("max_memory_bytes", stored * _BYTES_PER_STORED_CELL, "bytes of labels")
        return replace(
            self, on=self.on[rows], unknown=self.unknown[rows], is_labelled=self.is_labelled[rows]
        )

    def renamed(self, names: Sequence[str], places: Sequence[int]) -> "LabelMatrix":
        """Move each label to its place among `names`. Labels that share a place are merged."""
        moves = indicator_matrix(np.arange(len(places)), places, (len(places), len(names)))
        on = self.on @ moves
        return replace(self, names=tuple(names), on=on, unknown=self.unknown @ moves > on)


def indicator_matrix(
    rows: Sequence[int] | Ints, columns: Sequence[int] | Ints, shape: tuple[int, int]
) -> csr_array:
    """A sparse matrix that is true in these cells, which may repeat."""
    cells = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    return csr_array((np.ones(len(rows), bool), cells), shape)


_BOUNDARY = re.compile(r"[\W_]")


class LabelIndex:
    """Finds a name's place: as written, or else by its normal form.

    Older models may hold several forms of one name, and each must still match itself.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._exact = {name: place for place, name in enumerate(names)}
        self._normal = {normal_form(name): self._exact[name] for name in reversed(names)}

    def __contains__(self, name: str) -> bool:
        return bool(self._exact) and self.find(name) is not None

    def find(self, name: str) -> int | None:
        place = self._exact.get(name)
        return self._normal.get(normal_form(name)) if place is None else place

    def respell(self, names: Iterable[str]) -> tuple[str, ...]:
        """Each name as it is spelled here, if it is here."""
        return tuple(n if (place := self.find(n)) is None else self._names[place] for n in names)

    def places(self, names: Iterable[str]) -> list[int]:
        """Of names that are all here."""
        return [place for place in map(self.find, names) if place is not None]


def merge_spellings(labels: LabelMatrix, context: Context) -> LabelMatrix:
    """Names that look the same become one. A name with a single spelling keeps it."""
    own = set(context.known_labels)
    spellings: dict[tuple[str, bool], list[str]] = {}
    for name in labels.names:
        spellings.setdefault(
            (name, True) if name in own else (normal_form(name), False), []
        ).append(name)
    if len(spellings) == len(labels.names):
        return labels
    groups = [
        (normal if len(group) > 1 else group[0], group) for (normal, _), group in spellings.items()
    ]
    merged = [name for name, group in groups if len(group) > 1]
    context.warn(f"Merged labels that differ only in Unicode form or spaces: {listing(merged)}.")
    places = {name: place for place, (_, group) in enumerate(groups) for name in group}
    return labels.renamed([name for name, _ in groups], [places[name] for name in labels.names])


def align(labels: LabelMatrix, own: tuple[str, ...], context: Context) -> LabelMatrix:
    """Put a model's own labels first, followed by those that it has never met."""
    familiar = LabelIndex(own)
    new = tuple(name for name in labels.names if name not in familiar)
    names = own + new
    context.limits.check("max_labels", len(names), "labels")
    places = LabelIndex(names).places(labels.names)
    if new:
        context.warn(f"Labels that the model has never met count as missed: {listing(new)}.")
    aligned = labels.renamed(names, places)
    missing = set(range(len(own))).difference(places)
    return (
        aligned if labels.from_tags or not missing else _with_ancestors(aligned, missing, context)
    )


def _with_ancestors(labels: LabelMatrix, missing: set[int], context: Context) -> LabelMatrix:
    """Training under a hierarchy adds a label a above a/b, which no column gives."""
    wanted = {labels.names[place]: place for place in sorted(missing)}
    pairs = [
        (place, wanted[name[: boundary.start()]])
        for place, name in enumerate(labels.names)
        for boundary in _BOUNDARY.finditer(name)
        if place not in missing and name[: boundary.start()] in wanted
    ]
    found = {ancestor for _, ancestor in pairs}
    if lacking := [name for name, place in wanted.items() if place not in found]:
        raise InvalidDataError(
            f"The data does not give these labels of the model: {listing(lacking)}. "
            "Add a 0/1 column for each."
        )
    context.warn(f"No column gives {listing(wanted)}: each is on where a label below it is.")
    below, above = zip(*pairs, strict=True)
    links = indicator_matrix(below, above, (len(labels.names), len(labels.names)))
    on = labels.on + labels.on @ links
    return replace(labels, on=on, unknown=labels.unknown + labels.unknown @ links > on)
