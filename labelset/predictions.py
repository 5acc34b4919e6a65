"""Predictions as the rows of a table, with the columns of the service's CSV."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from labelset.replies import Document, PredictionReply


def prediction_rows(
    predictions: Sequence[PredictionReply], own: Sequence[Document] | None = None
) -> list[Document]:
    """Each row's `own` columns (by default the kept ones), then its prediction."""
    own = own or [prediction.get("identifiers", {}) for prediction in predictions]
    taken = set(columns_of(own))
    return [
        row | {f"predicted_{k}" if k in taken else k: v for k, v in _flat(prediction).items()}
        for row, prediction in zip(own, predictions, strict=True)
    ]


def review_order(predictions: Sequence[PredictionReply]) -> list[int]:
    """The places of the rows that were not accepted, least sure first."""
    doubtful = [place for place, each in enumerate(predictions) if not each["accepted"]]
    return sorted(doubtful, key=lambda place: predictions[place].get("confidence") or 0)


def columns_of(rows: Iterable[Document]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _flat(prediction: Mapping[str, Any]) -> Document:
    def present(*names: str) -> Document:
        return {name: prediction[name] for name in names if name in prediction}

    flat = present("labels", "probability", "confidence", "exact")
    for place, other in enumerate(prediction.get("alternatives", ()), start=1):
        flat[f"alternative_{place}"] = other["labels"]
        flat[f"alternative_{place}_probability"] = other["probability"]
    flat |= {f"marginal_{label}": p for label, p in prediction.get("marginals", {}).items()}
    flat |= present("accepted", "unfamiliar", "sure", "possible")
    for place, ranked in enumerate(prediction.get("ranked", ()), start=1):
        flat[f"ranked_{place}"] = ranked["label"]
        flat[f"ranked_{place}_probability"] = ranked["probability"]
    return flat | present("explanation")
