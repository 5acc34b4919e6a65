"""Thousands of labels from raw text: `auto` beside napkinXC's default probabilistic label tree.

Each fit runs in a process of its own, on one thread, and its time includes making the features.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.data import arguments
from benchmarks.output import print_platform, print_table
from benchmarks.service import peak_megabytes
from benchmarks.svm_peer import tags_of
from core import ALGORITHMS, Query
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import read_file

# The peer's author would add character n-grams for the columns that are short.
SHORT_COLUMNS = {"makupalat": {"text"}, "tib": {"title"}}
PLACES = (1, 3, 5)


class Result(NamedTuple):
    ranked: list[list[str]]
    fit_seconds: float
    megabytes: float
    row_seconds: float = np.nan


def ours(name: str, train: Path, test: Path) -> Result:
    """Each test row is asked on its own."""
    start = time.process_time()
    seen = read_file(train, FileOptions(label_columns=("tags",)), Limits(), "train")
    model = ALGORITHMS["auto"]().fit_examples(seen.examples())
    fit_seconds, megabytes = time.process_time() - start, peak_megabytes(os.getpid())
    frame = read_file(test, FileOptions(), Limits(), "predict", seen.schema).frame
    start, query = time.process_time(), Query(top_labels=max(PLACES))
    numbers = [model.answer(frame[row : row + 1], query).ranked[0] for row in range(len(frame))]
    row_seconds = (time.process_time() - start) / len(frame)
    ranked = [[seen.schema.labels[number] for number in row] for row in numbers]
    return Result(ranked, fit_seconds, megabytes, row_seconds)


def napkinxc(name: str, train: Path, test: Path) -> Result:
    from napkinxc.models import PLT
    from scipy.sparse import csr_matrix
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer

    def tfidf(**options: object) -> TfidfVectorizer:
        return TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32, **options)

    start, seen = time.process_time(), pd.read_csv(train, keep_default_na=False)
    features = make_column_transformer(
        *((tfidf(ngram_range=(1, 2)), column) for column in seen if column != "tags"),
        *((tfidf(analyzer="char_wb", ngram_range=(2, 5)), c) for c in SHORT_COLUMNS[name]),
    )
    numbers: dict[str, int] = {}
    # napkinXC crashes on a tag that is repeated in a row.
    labels = [sorted({numbers.setdefault(t, len(numbers)) for t in row}) for row in tags_of(seen)]
    with tempfile.TemporaryDirectory() as folder:
        tree = PLT(folder, threads=1, seed=0)
        tree.fit(csr_matrix(features.fit_transform(seen)), labels)
        fit_seconds, megabytes = time.process_time() - start, peak_megabytes(os.getpid())
        unseen = csr_matrix(features.transform(pd.read_csv(test, keep_default_na=False)))
        names, found = list(numbers), tree.predict(unseen, top_k=max(PLACES))
    return Result([[names[number] for number in row] for row in found], fit_seconds, megabytes)


def precisions(ranked: list[list[str]], truth: list[list[str]]) -> list[str]:
    pairs = list(zip(ranked, truth, strict=True))
    return [f"{np.mean([len({*r[:k]} & {*t}) / k for r, t in pairs]):.4f}" for k in PLACES]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--without-peer", action="store_true", help="do not run napkinXC")
    options, rows = parser.parse_args(), []
    folder, methods = options.data / "tables", [ours] if options.without_peer else [ours, napkinxc]
    recorded = pd.read_csv(folder / "peers.csv").set_index(["dataset", "peer", "metric"])["value"]
    print_platform(*(method.__name__ for method in methods[1:]))
    for name in options.only or SHORT_COLUMNS:
        files = folder / f"{name}-train.csv.gz", folder / f"{name}-test.csv.gz"
        truth = tags_of(pd.read_csv(files[1], keep_default_na=False))
        for method in methods:
            with ProcessPoolExecutor(1, get_context("spawn"), threadpool_limits, (1,)) as pool:
                ranked, seconds, megabytes, row_seconds = pool.submit(method, name, *files).result()
            costs = f"{seconds:.0f}", f"{megabytes:.0f}", f"{1000 * row_seconds:.1f}"
            rows.append([name, method.__name__, *precisions(ranked, truth), *costs])
        for peer, scores in recorded[name].groupby("peer"):
            figures = [scores[peer, f"precision_at_{k}"] for k in PLACES]
            rows.append([name, f"{peer}, as recorded", *figures, "", "", ""])
    header = ["Table", "Model", *(f"P@{k}" for k in PLACES), "Fit, CPU s", "Peak MB", "Row, CPU ms"]
    print_table("Many labels", header, rows)


if __name__ == "__main__":
    main()
