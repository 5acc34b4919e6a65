"""`auto` beside a default LightGBM model for each label: in process, on one thread."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from threadpoolctl import threadpool_limits

from benchmarks.data import DataFolder, arguments
from benchmarks.generated import TABLES
from benchmarks.output import print_platform, print_table
from benchmarks.svm_peer import tags_of
from core import ALGORITHMS
from core.arrays import Bools, Matrix
from core.examples import Examples

Predict = Callable[[Matrix], Bools]

TEST_ROWS = 20_000
FIVE = ("yeast", "imclef", "steam", "ai4i", "products-100000")
LARGE = ("rules-100000", "clusters-100000", "products-1000000")


class Result(NamedTuple):
    exact_match: float
    fit_seconds: float
    row_microseconds: float


def ours(seen: Examples) -> Predict:
    return ALGORITHMS["auto"]().fit(seen.values, seen.labels, categorical=seen.categorical).predict


def lightgbm(seen: Examples) -> Predict:
    categories = list(seen.categorical) or "auto"
    boosters = [
        LGBMClassifier(n_jobs=1, verbose=-1)
        .fit(seen.values, label, categorical_feature=categories)
        .booster_
        for label in seen.labels.T
    ]
    return lambda values: np.column_stack(
        [b.predict(values, num_threads=1) > 0.5 for b in boosters]
    )


def load(folder: Path, name: str) -> tuple[Examples, Examples]:
    if name == "yeast":
        return DataFolder(folder).load("raw", name).splits()[0]
    if "-" in name:
        kind, rows = name.split("-")
        whole = TABLES[kind](np.random.default_rng(0), int(rows) + TEST_ROWS)
        return whole.split(np.arange(len(whole)) >= int(rows))
    parts = [pd.read_csv(folder / f"tables/{name}-{part}.csv.gz") for part in ("train", "test")]
    table = pd.concat(parts).drop(columns=["appid", "UDI"], errors="ignore")
    if "release_date" in table:
        table["release_date"] = (pd.to_datetime(table["release_date"]) - pd.Timestamp(0)).dt.days
    labels = MultiLabelBinarizer().fit_transform(tags_of(table))
    whole = Examples.checked(table.select_dtypes("number").to_numpy(), labels)
    return whole.split(np.arange(len(whole)) >= len(parts[0]))


def measure(fit: Callable[[Examples], Predict], seen: Examples, unseen: Examples) -> Result:
    predict, fit_seconds = _timed(partial(fit, seen))
    runs = [_timed(partial(predict, unseen.values)) for _ in range(3)]
    exact_match = (runs[0][0] == unseen.labels).all(axis=1).mean()
    return Result(exact_match, fit_seconds, 1e6 * np.median([s for _, s in runs]) / len(unseen))


def _timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def main() -> None:
    options, rows, ratios = arguments(__doc__).parse_args(), [], []
    print_platform("lightgbm")
    for name in options.only or (*FIVE, *LARGE):
        seen, unseen = load(options.data, name)
        with threadpool_limits(1):
            own, peer = measure(ours, seen, unseen), measure(lightgbm, seen, unseen)
        pairs = zip(own, peer, (".4f", ".1f", ".0f"), strict=True)
        rows.append([name, *(f"{a:{form}} ({b:{form}})" for a, b, form in pairs)])
        ratios += [own.fit_seconds / peer.fit_seconds] * (name in FIVE)
    header = ["Ours (LightGBM)", "Exact match", "Fit, CPU s", "Predict, CPU µs a row"]
    print_table("Beside LightGBM", header, rows)
    if len(ratios) == len(FIVE):
        mean = np.exp(np.log(ratios).mean())
        print(f"\nFits on the first five take {mean:.2f} times LightGBM's CPU (geometric mean).")


if __name__ == "__main__":
    main()
