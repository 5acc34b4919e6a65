"""Partly known labels and hierarchies, through the service, on public data."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.data import DataFolder, arguments
from benchmarks.output import print_platform, print_table
from benchmarks.service import running_service
from labelset import Client

PARTLY_KNOWN = ("tox21",)
HALF_HIDDEN = ("yeast", "scene")
HIERARCHIES = ("imclef", "cellcycle")
HIERARCHY = {"hierarchy_separator": "/"}


class Tables:
    """A training and a test file for each data set, and what the peers reached on them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def file(self, name: str, part: str) -> Path:
        return self._folder / f"{name}-{part}.csv.gz"

    def best_peer(self, name: str, metric: str) -> str:
        rows = csv.DictReader((self._folder / "peers.csv").read_text().splitlines())
        own = (row for row in rows if (row["dataset"], row["metric"]) == (name, metric))
        best = max(own, key=lambda row: float(row["value"]))
        return f"{float(best['value']):.4f} ({best['peer']})"


def partly_known(client: Client, tables: Tables, name: str) -> list[Any]:
    """Trained on all rows, and then on only those whose every label is known."""
    rows = pd.read_csv(tables.file(name, "train"))
    areas = []
    for data in (tables.file(name, "train"), rows.dropna()):
        client.train(data, name=name, label_columns=["NR-*", "SR-*"])
        job = client.evaluate(tables.file(name, "test"), model=name)
        areas.append(f"{job['result']['scores']['roc_auc']:.4f}")
    return [name, *areas, tables.best_peer(name, "roc_auc")]


def half_hidden(client: Client, folder: DataFolder, name: str) -> list[Any]:
    """Means over the folds. Test rows keep all their labels."""
    random, matches = np.random.default_rng(0), []
    for train, test in folder.load("raw", name).splits():
        hidden = np.where(random.random(train.labels.shape) < 0.5, None, train.labels)
        for labels in (train.labels, hidden):
            client.train(name=name, features=train.values.tolist(), labels=labels.tolist())
            job = client.evaluate(
                model=name, features=test.values.tolist(), labels=test.labels.tolist()
            )
            matches.append(job["result"]["scores"]["exact_match"])
    whole, half = np.reshape(matches, (-1, 2)).mean(axis=0)
    return [name, f"{whole:.4f}", f"{half:.4f}", f"{half - whole:+.4f}"]


def hierarchy(client: Client, tables: Tables, name: str) -> list[Any]:
    """Answers for the objective `f1`, from models trained with the rule and without."""
    test = tables.file(name, "test")
    truths = [set(filter(None, cell.split("|"))) for cell in pd.read_csv(test)["tags"].fillna("")]
    scores, broken = [], []
    for fields in ({"rules": HIERARCHY}, {}):
        client.train(tables.file(name, "train"), name=name, label_columns=["tags"], **fields)
        reply = client.predict(test, model=name, objective="f1")
        answers = [set(prediction["labels"]) for prediction in reply["predictions"]]
        scores.append(np.array(list(map(f1, answers, truths))))
        broken.append(sum(map(lacks_a_parent, answers)))
    gains = scores[0] - scores[1]
    gain = f"{gains.mean():+.4f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.4f}"
    means = [f"{score.mean():.4f}" for score in scores]
    return [name, *means, gain, tables.best_peer(name, "f1"), *broken]


def f1(answer: set[str], truth: set[str]) -> float:
    return 2 * len(answer & truth) / (len(answer) + len(truth)) if answer or truth else 1.0


def lacks_a_parent(labels: set[str]) -> bool:
    return any(label.rpartition("/")[0] not in labels for label in labels if "/" in label)


def main() -> None:
    given = arguments(__doc__).parse_args()
    tables, folder = Tables(given.data / "tables"), DataFolder(given.data)

    def chosen(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if given.only is None or name in given.only]

    print_platform()
    with running_service() as service, Client(service.server.url, timeout=3600) as client:
        print_table(
            "Mean ROC AUC on the known test cells",
            ["Data", "All rows", "Complete rows only", "Best peer"],
            (partly_known(client, tables, name) for name in chosen(PARTLY_KNOWN)),
        )
        print_table(
            "Exact match with half of the training cells hidden",
            ["Data", "All cells", "Half hidden", "Difference"],
            (half_hidden(client, folder, name) for name in chosen(HALF_HIDDEN)),
        )
        print_table(
            "F1 under a hierarchy, and the answers that break it",
            ["Data", "With the rule", "Without", "Gain", "Best peer", "Broken with", "Without"],
            (hierarchy(client, tables, name) for name in chosen(HIERARCHIES)),
        )


if __name__ == "__main__":
    main()
