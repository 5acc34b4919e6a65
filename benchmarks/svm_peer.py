"""What a careful user would script for a table: TF-IDF, and a linear SVM for each label."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MultiLabelBinarizer,
    OneHotEncoder,
    QuantileTransformer,
)
from sklearn.svm import LinearSVC

# What the script's author would know of each table. Numbers need no entry; ids are left out.
COLUMNS = {
    "banking": {"text": "short"},
    "german": {"text": "short"},
    "semeval": {"text": "short"},
    "duee": {"text": "chinese"},
    "reuters90": {"title": "short", "body": "long"},
    "goemotions": {"text": "short"},
    "netflix": {
        **dict.fromkeys(["title", "description"], "short"),
        **dict.fromkeys(["director", "cast", "country"], "list"),
        **dict.fromkeys(["type", "rating", "duration"], "category"),
        "date_added": "date",
        "show_id": "id",
    },
    "steam": {
        **dict.fromkeys(["developer", "publisher", "platforms", "categories"], "list"),
        "name": "short",
        "owners": "category",
        "release_date": "date",
        "appid": "id",
    },
    "ai4i": {"UDI": "id", "Product ID": "id", "Type": "category"},
}


def tags_of(table: pd.DataFrame) -> list[list[str]]:
    return [cell.split("|") if cell else [] for cell in table["tags"].fillna("")]


def fit_and_predict(name: str, train: Path, test: Path) -> None:
    seen, unseen = pd.read_csv(train), pd.read_csv(test)
    steps = [_step(column, COLUMNS[name].get(column)) for column in seen if column != "tags"]
    model = make_pipeline(make_column_transformer(*steps), OneVsRestClassifier(LinearSVC(C=0.5)))
    labels = MultiLabelBinarizer().fit_transform(tags_of(seen))
    with warnings.catch_warnings(action="ignore"):
        model.fit(seen, labels).decision_function(unseen)


def _step(column: str, kind: str | None) -> tuple[object, str | list[str]]:
    def tfidf(**options: object) -> TfidfVectorizer:
        return TfidfVectorizer(sublinear_tf=True, min_df=2, **options)

    quantiles = make_pipeline(SimpleImputer(strategy="median"), QuantileTransformer())
    words, letters = tfidf(ngram_range=(1, 2)), tfidf(analyzer="char_wb", ngram_range=(2, 5))
    of_texts = {
        "short": make_union(words, letters),
        "long": words,
        "chinese": tfidf(analyzer="char", ngram_range=(1, 3)),
        "list": tfidf(token_pattern=r"[^,;\s][^,;]*"),
    }
    if kind in of_texts:
        return make_pipeline(FunctionTransformer(lambda c: c.fillna("")), of_texts[kind]), column
    if kind == "date":
        return make_pipeline(FunctionTransformer(_days), quantiles), column
    others = {"id": "drop", "category": OneHotEncoder(handle_unknown="ignore"), None: quantiles}
    return others[kind], [column]


def _days(column: pd.Series) -> np.ndarray:
    return (pd.to_datetime(column.str.strip()) - pd.Timestamp(0)).dt.days.to_numpy()[:, None]
