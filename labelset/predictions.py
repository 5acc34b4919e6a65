"""Predictions as the rows of a table: the one layout of frames, CSV replies and output files."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from labelset.fields import Data, FrameLibrary
from labelset.replies import Document
from labelset.rows import to_frame

Predictions = Sequence[Mapping[str, Any]]


def prediction_rows(
    predictions: Predictions, top_k: int | None = None, own: Sequence[Document] | None = None
) -> list[Document]:
    """Each row's `own` columns (by default the kept ones), then its prediction.

    Every row has the same columns, however few of the `top_k` sets it has.
    """
    own = own or [prediction.get("identifiers", {}) for prediction in predictions]
    taken = set(columns_of(own))
    flat = (_flat(prediction, top_k or 1) for prediction in predictions)
    return [
        row | {f"predicted_{name}" if name in taken else name: v for name, v in ours.items()}
        for row, ours in zip(own, flat, strict=True)
    ]


def prediction_frame(
    predictions: Predictions, top_k: int | None, library: FrameLibrary, data: Data
) -> Any:
    """With the index of `data`, if both are pandas frames."""
    rows = prediction_rows(predictions, top_k)
    frame = to_frame(rows, columns_of(rows), library)
    has_index = library == "pandas" and hasattr(data, "iloc")
    return frame.set_axis(data.index) if has_index else frame


def to_review(predictions: Predictions, limit: int | None = None) -> list[int]:
    """The places of the rows that were not accepted, if any were, least sure first."""

    def sureness(place: int) -> tuple[float, float]:
        return predictions[place].get("confidence") or 0, predictions[place]["probability"]

    doubtful = [place for place, each in enumerate(predictions) if not each.get("accepted")]
    return sorted(doubtful, key=sureness)[:limit]


def with_review_column(rows: Sequence[Document], marks: Sequence[bool] = ()) -> list[Document]:
    """A last column, which marks the rows that a person has checked, and is otherwise blank."""
    name, taken = "reviewed", set(columns_of(rows))
    while name in taken:
        name = f"predicted_{name}"
    return [row | {name: mark or None} for row, mark in zip_longest(rows, marks)]


def columns_of(rows: Iterable[Document]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _flat(prediction: Mapping[str, Any], top_k: int) -> Document:
    def present(*names: str) -> Document:
        return {name: prediction[name] for name in names if name in prediction}

    flat = present("labels", "probability", "confidence", "exact")
    alternatives = iter(prediction.get("alternatives", ()))
    for place in range(1, top_k):
        other: Document = next(alternatives, {})
        flat[f"alternative_{place}"] = other.get("labels")
        flat[f"alternative_{place}_probability"] = other.get("probability")
    flat |= {f"marginal_{label}": p for label, p in prediction.get("marginals", {}).items()}
    flat |= present("accepted", "unfamiliar", "sure", "possible", "applied")
    for place, ranked in enumerate(prediction.get("ranked", ()), start=1):
        flat[f"ranked_{place}"] = ranked["label"]
        flat[f"ranked_{place}_probability"] = ranked["probability"]
    return flat | present("explanation")
