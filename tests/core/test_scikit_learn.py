import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from core import ALGORITHMS, CoreError
from tests.core.support import generated, make

VALUES, LABELS = generated()
NAMES = list("abcdef")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_pipeline_is_cross_validated_by_exact_match(name):
    pipeline = make_pipeline(StandardScaler(), make(name))
    expected = [
        accuracy_score(
            LABELS[test], pipeline.fit(VALUES[train], LABELS[train]).predict(VALUES[test])
        )
        for train, test in KFold(2).split(VALUES)
    ]
    assert cross_val_score(pipeline, VALUES, LABELS, cv=2, error_score="raise").tolist() == expected


@pytest.mark.parametrize("scoring", [None, "f1_micro"])
def test_a_grid_search_finds_the_better_penalty(scoring):
    search = GridSearchCV(
        make("pcc"), {"penalty": [1e6, 0.1]}, scoring=scoring, error_score="raise"
    )
    search.fit(VALUES, LABELS, sample_weight=np.ones(len(VALUES)))
    assert search.best_params_ == {"penalty": 0.1}
    assert search.predict(VALUES).shape == LABELS.shape


@pytest.mark.parametrize("n_labels", [2, 4])
def test_scorers_get_a_probability_for_each_label(n_labels):
    labels, folds = LABELS[:, :n_labels].astype(int), list(KFold(2).split(VALUES))
    chances = cross_val_predict(make("br"), VALUES, labels, cv=folds, method="predict_proba")
    scores = cross_val_score(make("br"), VALUES, labels, cv=folds, scoring="roc_auc")
    assert scores == pytest.approx([roc_auc_score(labels[t], chances[t]) for _, t in folds])


def test_the_tags_have_every_field_of_scikit_learn_s():
    ours, theirs = get_tags(make("br")), asdict(get_tags(CalibratedClassifierCV()))
    assert vars(ours).keys() == theirs.keys()
    for group in ("target_tags", "classifier_tags", "input_tags"):
        assert vars(getattr(ours, group)).keys() == theirs[group].keys()
    assert is_classifier(make("br"))
    with pytest.raises(NotFittedError):
        check_is_fitted(make("br"))


def test_the_score_weighs_rows_and_ignores_unknown_labels():
    estimator = make("br").fit(VALUES, LABELS)
    truth = estimator.predict(VALUES[:3]).astype(float)
    truth[0, 0], truth[1, 0] = np.nan, 1 - truth[1, 0]
    assert estimator.score(VALUES[:3], truth, sample_weight=[1, 2, 5]) == 6 / 8


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_s_columns_are_matched_by_name(library):
    frame = library.DataFrame(dict(zip([*NAMES, "extra"], [*VALUES.T, VALUES[:, 0]], strict=True)))
    labels = library.DataFrame(dict(zip("wxyz", LABELS.T, strict=True)))
    estimator = make("pcc").fit(frame[NAMES], labels)
    expected, reordered = estimator.predict(VALUES), frame[["extra", *NAMES[::-1]]]

    np.testing.assert_array_equal(estimator.predict(reordered), expected)
    np.testing.assert_array_equal(estimator.model_.answer(reordered).sets, expected)
    assert estimator.score(reordered, labels[list("zyxw")]) == accuracy_score(LABELS, expected)
    with pytest.raises(CoreError, match="column 'a'"):
        estimator.predict(frame[["extra", *NAMES[1:]]])


def test_the_core_runs_without_scikit_learn():
    program = (
        "import sys; sys.modules['sklearn'] = None; from core import ALGORITHMS\n"
        "fitted = ALGORITHMS['pcc']().fit([[0], [1]], [[0], [1]]); fitted.__sklearn_tags__()\n"
        "assert fitted.score([[0], [1]], [[0], [1]]) == 1"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


DAYS = np.arange(len(VALUES)).astype("datetime64[D]")


@pytest.mark.parametrize(
    "rows",
    [
        DAYS[:, None],
        pd.DataFrame({"when": DAYS}),
        pd.DataFrame({"when": pd.to_datetime(DAYS, utc=True), "size": VALUES[:, 0]}),
        pl.DataFrame({"size": VALUES[:, 0], "when": DAYS}),
        pl.DataFrame({"size": VALUES[:, 0], "when": DAYS.astype("datetime64[ms]")}),
    ],
)
def test_dates_are_not_taken_for_numbers(rows):
    with pytest.raises(CoreError, match=r"holds dates.*labelset\.fit"):
        make("br").fit(rows, LABELS)
