"""The labels of rows, however they were written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from app.data.context import Context, check_labels
from app.data.dataset import Schema
from app.errors import InvalidDataError
from app.limits import Limits
from app.messages import listing


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    on: NDArray[np.bool_]
    """Rows by labels."""
    known: NDArray[np.bool_]
    """The rows whose every label is known."""
    from_tags: bool
    """Tags rule out every label that they omit; 0/1 columns speak only for themselves."""


def from_tags(
    rows: Sequence[Sequence[str] | None], limits: Limits, order: Iterable[str] = ()
) -> Labels:
    """None is a row whose labels are unknown. Labels follow `order`, then first appearance."""
    tags = [tag for row in rows for tag in row or ()]
    places = {name: place for place, name in enumerate(dict.fromkeys(chain(order, tags)))}
    check_labels(limits, len(rows), len(places))
    on = np.zeros((len(rows), len(places)), dtype=np.bool_)
    owners = [index for index, row in enumerate(rows) for _ in row or ()]
    on[owners, [places[tag] for tag in tags]] = True
    known = np.array([row is not None for row in rows], dtype=np.bool_)
    return Labels(tuple(places), on, known, from_tags=True)


def align(labels: Labels, schema: Schema, context: Context) -> Labels:
    """Put the model's labels first, followed by those that it has never met."""
    missing = [name for name in schema.labels if name not in labels.names]
    if missing and not labels.from_tags:
        raise InvalidDataError(
            f"The data does not give these labels of the model: {listing(missing)}. "
            "Add a 0/1 column for each."
        )
    new = [name for name in labels.names if name not in schema.labels]
    if new:
        context.warn(f"Labels that the model has never met count as missed: {listing(new)}.")
    places = {name: place for place, name in enumerate([*schema.labels, *new])}
    check_labels(context.limits, len(labels.on), len(places))
    on = np.zeros((len(labels.on), len(places)), dtype=np.bool_)
    on[:, [places[name] for name in labels.names]] = labels.on
    return Labels(tuple(places), on, labels.known, labels.from_tags)
