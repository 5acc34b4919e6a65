"""The peers over HTTP: scikit-learn behind FastAPI, and a route that only parses.

python -m benchmarks.speed.peer chain|text PATH PORT

The routes are async: on one busy core, FastAPI's thread pool would only slow them down.
"""

import csv
import gzip
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.data import DataFolder
from benchmarks.speed.load import Address
from tests.service.processes import eventually, free_port


class Rows(BaseModel):
    features: list[list[float]]


class TextRows(BaseModel):
    features: list[tuple[str]]


class Predictions(BaseModel):
    labels: list[list[str]]


def chain_app(folder: Path) -> FastAPI:
    seen, _ = DataFolder(folder).load("raw", "yeast").splits()[0]
    chain = ClassifierChain(LogisticRegression()).fit(seen.values, seen.labels)
    names, app = np.arange(seen.n_labels).astype(str), FastAPI()

    @app.post("/predict")
    async def predict(rows: Rows) -> Predictions:
        sets = chain.predict(np.array(rows.features)) > 0
        return Predictions(labels=[names[row].tolist() for row in sets])

    @app.post("/parse")
    async def parse(rows: Rows) -> Predictions:
        return Predictions(labels=[[] for _ in np.array(rows.features)])

    return app


def text_app(file: Path) -> FastAPI:
    texts, tags = read_texts(file)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    pipeline = make_pipeline(make_union(words, characters), OneVsRestClassifier(LinearSVC(C=0.5)))
    binarizer, app = MultiLabelBinarizer(), FastAPI()
    pipeline.fit(texts, binarizer.fit_transform(tags))

    @app.post("/predict")
    async def predict(rows: TextRows) -> Predictions:
        sets = pipeline.predict([text for (text,) in rows.features]) > 0
        return Predictions(labels=[binarizer.classes_[row].tolist() for row in sets])

    return app


def read_texts(file: Path) -> tuple[list[str], list[list[str]]]:
    with gzip.open(file, "rt", encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines))
    return [row["text"] for row in rows], [[t for t in row["tags"].split("|") if t] for row in rows]


@contextmanager
def running_peer(kind: str, path: Path) -> Iterator[Address]:
    port = free_port()

    def is_ready() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/docs", trust_env=False).is_success
        return False

    command = [sys.executable, "-m", "benchmarks.speed.peer", kind, str(path.resolve()), str(port)]
    with subprocess.Popen(command) as process:
        try:
            eventually(is_ready, "the peer")
            yield Address(port, process.pid)
        finally:
            process.kill()


if __name__ == "__main__":
    threadpool_limits(1)
    create_app = {"chain": chain_app, "text": text_app}[sys.argv[1]]
    app = create_app(Path(sys.argv[2]))
    uvicorn.run(app, port=int(sys.argv[3]), access_log=False, log_level="warning")
