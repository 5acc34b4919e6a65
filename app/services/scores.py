"""The core's scores, with their labels named."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from core.metrics import LabelCounts, Scores
from labelset.validation import Documented


class Metrics(Documented):
    exact_match: float
    hamming: float
    """The share of single labels that are right: higher is better."""
    jaccard: float
    f1: float
    """The mean over rows."""
    micro_f1: float
    macro_f1: float
    log_loss: float | None
    """The mean of -ln P(true set); null where that is infinite or known only through samples."""
    roc_auc: float | None = None
    """The mean over labels, on known cells; null if no label is both on and off."""
    average_precision: float | None = None
    """The mean over the labels that are on in some row."""
    precision_at_1: float | None = None
    """The share of true labels among the most probable one, three or five."""
    precision_at_3: float | None = None
    precision_at_5: float | None = None

    @classmethod
    def of(cls, scores: Scores) -> "Metrics":
        return cls(**asdict(scores))

    @classmethod
    def across(cls, folds: Sequence[Scores], combine: Callable[[list[float]], float]) -> "Metrics":
        columns = {name: [getattr(fold, name) for fold in folds] for name in cls.model_fields}
        return cls.model_validate(
            {name: None if None in values else combine(values) for name, values in columns.items()}
        )


class LabelMetrics(Documented):
    precision: float
    recall: float
    f1: float
    support: int


def per_label(counts: LabelCounts, names: Sequence[str]) -> dict[str, LabelMetrics]:
    columns = zip(names, counts.precision, counts.recall, counts.f1, counts.support, strict=True)
    return {
        name: LabelMetrics(precision=precision, recall=recall, f1=f1, support=int(support))
        for name, precision, recall, f1, support in columns
    }
