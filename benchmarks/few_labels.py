"""Micro F1 from the labels' names and a few labelled rows, beside the peers' figures."""

import csv
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import labelset
from benchmarks.chart import curves_chart
from benchmarks.data import arguments
from benchmarks.fitting_time import first, seconds, svm_script
from benchmarks.output import print_platform, print_table
from labelset.limits import Limits
from labelset.tables import FileOptions, read_file

SETS = ("banking", "goemotions", "semeval")
ROWS = (0, 20, 50, 200)

Peers = dict[tuple[str, str, int], float]


@dataclass(frozen=True)
class Task:
    pool: pd.DataFrame
    test: pd.DataFrame
    descriptions: dict[str, str]

    @classmethod
    def read(cls, folder: Path, name: str) -> "Task":
        pool, test = (
            pd.read_csv(folder / f"{name}-{part}.csv.gz", keep_default_na=False)
            for part in ("pool", "test")
        )
        return cls(pool, test, json.loads((folder / f"{name}-labels.json").read_text()))

    def renamed(self, names: list[str]) -> "Task":
        """Each label takes one of these names, with the description that goes with the name."""
        new = dict(zip(self.descriptions, names, strict=True))

        def rename(cell: str) -> str:
            return "|".join(new[tag] for tag in cell.split("|") if tag)

        pool, test = (own.assign(tags=own["tags"].map(rename)) for own in (self.pool, self.test))
        return Task(pool, test, {name: self.descriptions.get(name, "") for name in names})

    def fit(self, rows: int, encoder: str | None, **params: bool) -> labelset.Model:
        """The pool's first rows keep their tags."""
        pool = self.pool.assign(tags=self.pool["tags"].where(self.pool.index < rows, "?"))
        return labelset.fit(
            pool,
            label_columns="tags",
            label_descriptions=self.descriptions or None,
            encoder=encoder,
            params=params,
        )

    def score(self, rows: int, encoder: str | None) -> float:
        found = self.fit(rows, encoder).evaluate(
            self.test, label_columns="tags", objective="micro_f1"
        )
        return float(found["scores"]["micro_f1"])


def read_peers(folder: Path) -> Peers:
    rows = csv.DictReader((folder / "peers.csv").read_text().splitlines())
    return {(r["dataset"], r["peer"], int(r["labelled"])): float(r["micro_f1"]) for r in rows}


def curves(name: str, task: Task, encoder: str, peers: Peers) -> dict[str, dict[int, float]]:
    def of_peer(peer: str) -> dict[int, float]:
        return {rows: peers[name, peer, rows] for rows in ROWS if (name, peer, rows) in peers}

    return {
        "With the encoder": {rows: task.score(rows, encoder) for rows in ROWS},
        "With no encoder": {rows: task.score(rows, None) for rows in ROWS},
        "Probe": of_peer("trial"),
        "Without names": of_peer("6e62043"),
    }


def misleading_names(task: Task, encoder: str) -> Iterator[str]:
    """Codes, then each label under another's name and description."""
    names = list(task.descriptions)
    order = np.random.default_rng(0).permutation(len(names))
    others = [names[n] for n in np.roll(order, 1)[order.argsort()]]
    for given in ([f"c{number:03}" for number in range(len(names))], others):
        yield f"{task.renamed(given).score(ROWS[-1], encoder):.3f}"


def refit(folder: Path, name: str, task: Task, encoder: str) -> Iterator[str]:
    """Medians of three turns, with the texts encoded already."""
    path, options = folder / f"{name}-pool.csv.gz", FileOptions(label_columns=("tags",))
    labelled = first(read_file(path, options, Limits(), "train").examples(), ROWS[-1])
    works = (lambda: svm_script(labelled), lambda: task.fit(ROWS[-1], encoder))
    peer, own = np.median([[seconds(work) for work in works] for _ in range(3)], axis=0)
    yield from (f"{peer:.2f}", f"{own:.2f} ({own / peer:.1f} times)")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", default="default")
    parser.add_argument("--chart", type=Path, help="draw the learning curves in this SVG file")
    options = parser.parse_args()
    folder, encoder = options.data / "few-labels", options.encoder
    peers, found, checks = read_peers(folder), {}, []
    print_platform("scikit-learn", "onnxruntime")
    print_table("Micro F1, by labelled rows", ["Set", "Model", *map(str, ROWS)], [])
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in options.only or SETS:
            task = Task.read(folder, name)
            found[name] = curves(name, task, encoder, peers)
            for model, curve in found[name].items():
                cells = (f"{curve[rows]:.3f}" if rows in curve else "" for rows in ROWS)
                print("|", " | ".join([name, model, *cells]), "|", flush=True)
            release = f"{peers[name, '6e62043', ROWS[-1]]:.3f}"
            costs = refit(folder, name, task, encoder)
            checks.append([name, release, *misleading_names(task, encoder), *costs])
    header = ["Set", "Without names", "Codes", "Shuffled names", "Six SVM fits, s", "Our refit, s"]
    print_table(f"With {ROWS[-1]} labelled rows", header, checks)
    gaps = [own["With the encoder"][n] - own["Probe"][n] for own in found.values() for n in ROWS]
    print(f"\nLess the probe: {np.mean(gaps):+.3f} on average, and {min(gaps):+.3f} at worst.")
    if options.chart:
        options.chart.write_text(curves_chart(found))


if __name__ == "__main__":
    main()
