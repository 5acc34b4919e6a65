"""One-vs-rest logistic regression, the peer of the guarantees and of the audit."""

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from core.arrays import Floats, to_dense
from core.examples import Examples
from core.frame import Frame


def probabilities(train: Examples, rows: Frame) -> Floats:
    """Of each label. Text becomes sublinear TF-IDF; other features are used as they are."""
    if train.typed:
        blocks = [
            _tfidf(column.strings, rows.typed[f].strings) for f, column in train.typed.items()
        ]
        seen, unseen = (hstack(side, format="csr") for side in zip(*blocks, strict=True))
        learner = LogisticRegression(C=10, solver="liblinear", dual=True, random_state=0)
    else:
        seen, unseen = to_dense(train.values), to_dense(rows.values)
        learner = LogisticRegression(C=1, solver="liblinear", random_state=0)
    result = np.tile(train.labels.mean(axis=0), (len(rows), 1))
    for label, truth in enumerate(train.labels.T):
        if 0 < truth.sum() < len(truth):
            result[:, label] = learner.fit(seen, truth).predict_proba(unseen)[:, 1]
    return result


def _tfidf(seen, unseen):
    """Words and their pairs; up to three characters for a script without spaces."""
    is_spaced = 20 * sum(text.count(" ") for text in seen) > sum(map(len, seen))
    terms = {"ngram_range": (1, 2)} if is_spaced else {"analyzer": "char", "ngram_range": (1, 3)}
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, **terms)
    return vectorizer.fit_transform(seen), vectorizer.transform(unseen)
