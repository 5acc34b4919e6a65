"""What people call each score, in the command's tables and on the pages."""

METRIC_NAMES = {
    "exact_match": "Exact match",
    "hamming": "Hamming",
    "jaccard": "Jaccard",
    "f1": "F1",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "log_loss": "Log-loss",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "precision_at_1": "Precision at 1",
    "precision_at_3": "Precision at 3",
    "precision_at_5": "Precision at 5",
}
RANKING_METRICS = tuple(METRIC_NAMES)[:7]
"""As many as fit side by side."""


def verdict(metric: str, low: float, high: float) -> str:
    """What an interval for a score's difference from the baseline says of the model."""
    if low <= 0 <= high:
        return "no clear difference"
    return "better" if (low > 0) != (metric == "log_loss") else "worse"
