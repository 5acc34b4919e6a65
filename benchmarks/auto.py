"""`auto` beside the best peer in each cell, and its calibration."""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.data import DataFolder, DataSet, arguments
from benchmarks.output import print_platform, print_table
from benchmarks.papers import METRICS
from benchmarks.service import Client, as_matrix, running_service
from core.arrays import Bools, Floats

OBJECTIVES = ("exact_match", "hamming", "jaccard")


class Result(NamedTuple):
    scores: dict[str, float]
    confidence: Floats
    correct: Bools


def cross_validate(client: Client, data: DataSet, effort: str) -> Result:
    scores, confidence, correct = defaultdict(list), [], []
    for seen, unseen in data.splits():
        client.train("m", seen, "auto", effort=effort)
        for objective in OBJECTIVES:
            answers = client.predict("m", unseen.values, objective=objective)
            predicted = as_matrix(answers, unseen.n_labels)
            scores[objective].append(METRICS[objective](unseen.labels, predicted))
            if objective == "exact_match":
                confidence += [answer["confidence"] for answer in answers]
                correct += list((predicted == unseen.labels).all(axis=1))
    client.delete("m")
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    print(data.name, means, file=sys.stderr)
    return Result(means, np.array(confidence), np.array(correct))


def calibration_error(confidence: Floats, correct: Bools) -> float:
    bins = np.array_split(confidence.argsort(), 10)
    return sum(abs((confidence[rows] - correct[rows]).sum()) for rows in bins) / len(correct)


def print_quality(results: dict[str, Result], folder: DataFolder) -> None:
    rows, margins = [], []
    for name, result in results.items():
        # The peers' figures have four decimals.
        pairs = [(round(result.scores[o], 4), folder.best_peer(name, o)) for o in OBJECTIVES]
        margins += [(ours - peer, name) for ours, peer in pairs]
        cells = [(f"{ours:.4f} ({peer:.4f})", ours < peer) for ours, peer in pairs]
        rows.append([name, *(f"*{text}*" if is_below else text for text, is_below in cells)])
    print_table("Quality", ["Ours (best peer)", "Exact match", "Hamming", "Jaccard"], rows)
    worst, where = min(margins)
    level = sum(margin >= 0 for margin, _ in margins)
    print(f"\nLevel or above in {level} of {len(margins)} cells; at worst {worst:+.4f} ({where}).")


def print_calibration(results: dict[str, Result]) -> None:
    rows = [
        [
            name,
            f"{len(correct):,}",
            f"{calibration_error(confidence, correct):.3f}",
            f"{((confidence - correct) ** 2).mean():.4f}",
            f"{correct.var():.4f}",
        ]
        for name, (_, confidence, correct) in results.items()
    ]
    header = ["Data set", "Rows", "Calibration error", "Brier score", "Brier of the best constant"]
    print_table("Confidence", header, rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--effort", choices=["fast", "balanced", "best"], default="balanced")
    options = parser.parse_args()
    folder = DataFolder(options.data, options.only)
    print_platform()
    with running_service() as client:
        results = {
            name: cross_validate(client, folder.load("raw", name), options.effort)
            for name in folder.names("raw")
        }
    print_quality(results, folder)
    print_calibration(results)


if __name__ == "__main__":
    main()
