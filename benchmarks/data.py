"""The benchmark data sets, their folds, and the figures that others reached on them."""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from core.arrays import Ints
from core.examples import Examples
from labelset.limits import Limits
from labelset.options import FileOptions
from labelset.tables import read_file


@dataclass(frozen=True)
class DataSet:
    name: str
    examples: Examples
    folds: Ints

    def splits(self) -> list[tuple[Examples, Examples]]:
        """Training and test rows for each fold."""
        return [self.examples.split(self.folds == fold) for fold in np.unique(self.folds)]


@dataclass(frozen=True)
class DataFolder:
    path: Path
    only: list[str] | None = None

    def names(self, kind: str) -> list[str]:
        found = sorted(file.name.split(".")[0] for file in (self.path / kind).glob("*.arff.gz"))
        return [name for name in found if self.only is None or name in self.only]

    def load(self, kind: str, name: str) -> DataSet:
        """`kind` is "raw" or "binarized"."""
        xml = self.path / kind / f"{name}.xml"
        options = FileOptions(labels_xml=xml.read_bytes() if xml.exists() else None)
        read = read_file(self.path / kind / f"{name}.arff.gz", options, Limits(), "train")
        examples = Examples.checked(read.values, read.labels, read.schema.categorical)
        return DataSet(name, examples, np.loadtxt(self.path / "folds" / f"{name}.txt", dtype=int))

    def published(self) -> dict[tuple[str, str, str], float]:
        """By method, metric and data set."""
        rows = self._rows("published.csv")
        return {(r["method"], r["metric"], r["dataset"]): float(r["value"]) for r in rows}

    def best_peer(self, name: str, metric: str) -> float:
        return max(float(row[metric]) for row in self._rows("peers.csv") if row["dataset"] == name)

    def _rows(self, file: str) -> list[dict[str, str]]:
        return list(csv.DictReader((self.path / file).read_text().splitlines()))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds raw/")
    parser.add_argument("--only", nargs="+", metavar="SET", help="just these data sets")
    return parser
