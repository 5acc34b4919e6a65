"""SetFit with a tuned head, after `pip install setfit`."""

import tempfile
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

PAIR_ITERATIONS = 20
STRENGTHS, BALANCES = (1, 10, 100, 1000), (None, "balanced")


def fit_setfit(
    pool: pd.DataFrame, rows: int, labels: list[str], encoder: str
) -> Callable[[pd.DataFrame], float]:
    """Trains the body on the pool's first rows. The result tunes the head, and gives micro F1.

    The head and its threshold are chosen by the labels of the pool's other rows, which we lack.
    """
    from datasets import Dataset, disable_progress_bars
    from setfit import SetFitModel, Trainer, TrainingArguments

    def targets(table: pd.DataFrame) -> np.ndarray:
        return table["tags"].str.get_dummies("|").reindex(columns=labels, fill_value=0).to_numpy()

    disable_progress_bars()
    model, train = (
        SetFitModel.from_pretrained(encoder, multi_target_strategy="one-vs-rest"),
        pool[:rows],
    )
    data = Dataset.from_dict({"text": train["text"].tolist(), "label": targets(train).tolist()})
    with tempfile.TemporaryDirectory() as folder:
        options = TrainingArguments(
            output_dir=folder,
            num_iterations=PAIR_ITERATIONS,
            save_strategy="no",
            show_progress_bar=False,
            report_to="none",
        )
        Trainer(model=model, args=options, train_dataset=data).train()

    def score(test: pd.DataFrame) -> float:
        seen, others, unseen = (
            model.encode(own["text"].tolist()) for own in (train, pool[rows:], test)
        )
        tried, truth = [], targets(pool[rows:]).ravel()
        for strength, balance in product(STRENGTHS, BALANCES):
            head = OneVsRestClassifier(
                LogisticRegression(C=strength, class_weight=balance, max_iter=1000)
            )
            chances = head.fit(seen, targets(train)).predict_proba(others).ravel()
            order = np.argsort(-chances)
            scores = 2 * truth[order].cumsum() / (1 + np.arange(len(order)) + truth.sum())
            tried.append((scores.max(), chances[order[scores.argmax()]], head))
        _, threshold, head = max(tried, key=lambda own: own[0])
        return f1_score(targets(test), head.predict_proba(unseen) >= threshold, average="micro")

    return score
