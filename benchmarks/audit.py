"""How well the audit finds rows whose tags were swapped, beside cleanlab."""

from dataclasses import replace

import numpy as np
from cleanlab.multilabel_classification.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score

from benchmarks.data import arguments
from benchmarks.logistic_peer import probabilities
from benchmarks.output import print_platform, print_table
from benchmarks.samples import load, shuffled
from core import ALGORITHMS
from core.arrays import Floats
from core.evaluation import audit
from core.examples import Examples
from core.folds import splits

SETS = ("duee", "reuters90", "scene")
SWAPPED = 0.05


def swap_tags(examples: Examples) -> Examples:
    """The first rows, of shuffled ones, hand their tags round in a circle."""
    labels, count = examples.labels.copy(), round(SWAPPED * len(examples))
    labels[:count] = np.roll(labels[:count], 1, axis=0)
    return replace(examples, targets=labels)


def our_doubts(examples: Examples, effort: str) -> Floats:
    suspects = audit(ALGORITHMS["auto"](effort=effort), examples, limit=len(examples))
    doubts = np.zeros(len(examples))
    doubts[suspects.rows] = np.arange(len(suspects.rows), 0, -1)
    return doubts


def cleanlab_doubts(examples: Examples) -> Floats:
    chances = np.empty(examples.labels.shape)
    for train, test in splits(examples, 5, 0):
        chances[test] = probabilities(examples.take(train), examples.frame[test])
    tags = [np.flatnonzero(row).tolist() for row in examples.labels]
    return -get_label_quality_scores(tags, chances)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, help="use a sample of at most this many rows")
    options = parser.parse_args()
    print_platform("scikit-learn", "cleanlab")
    lines = []
    for name in options.only or SETS:
        examples, precisions = load(options.data, name), []
        for seed in range(options.repeats):
            clean = shuffled(examples, seed, options.rows)
            noisy = swap_tags(clean)
            is_wrong = (noisy.labels != clean.labels).any(axis=1)
            doubts = our_doubts(noisy, options.effort), cleanlab_doubts(noisy)
            precisions.append([average_precision_score(is_wrong, own) for own in doubts])
        lines.append([name, f"{len(clean):,}", *(f"{p:.3f}" for p in np.mean(precisions, axis=0))])
    print_table("Average precision", ["Set", "Rows", "Audit", "cleanlab"], lines)


if __name__ == "__main__":
    main()
