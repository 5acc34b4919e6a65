"""Whether `accept`, `coverage`, `confidence` and `unfamiliar` keep their promises on real data."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.data import arguments
from benchmarks.logistic_peer import probabilities
from benchmarks.output import print_platform, print_table
from benchmarks.samples import load, read_table, shuffled
from core import ALGORITHMS, Query
from core.arrays import Bools, Floats
from core.calibration.guarantees import Coverage, worst_errors
from core.examples import Examples
from core.folds import splits
from core.frame import Frame
from core.model import Model

SETS = ("scene", "medical", "duee", "reuters90")
LEVELS = (0.9, 0.95)
COVERAGE = 0.9
COPIES = 4

Trial = dict[str, float]


def fit(examples: Examples, seed: int = 0) -> Model:
    return ALGORITHMS["auto"](effort="fast", seed=seed).fit_examples(examples)


def try_acceptance(model: Model, test: Examples, level: float) -> Trial:
    answers = model.answer(test.frame, Query(accept=level))
    right = (answers.sets == test.labels).all(axis=1)
    accepted, hits = answers.accepted.sum(), right[answers.accepted].sum()
    running = right[np.argsort(-answers.log_probability)].cumsum() / np.arange(1, len(test) + 1)
    return {
        "accepted": accepted / len(test),
        "right": hits / len(test),
        "hindsight": (np.flatnonzero(running >= level).max(initial=-1) + 1) / len(test),
        "below": hits < level * accepted,
        "broken": binom.cdf(hits, accepted, level) < 0.05,
    }


def try_coverage(model: Model, train: Examples, test: Examples, seed: int) -> Trial:
    """The peer is calibrated on out-of-fold predictions too, for at least as many rows."""
    errors: list[float] = []
    for seen, unseen in splits(train, 5, seed):
        if len(errors) < len(model.held_out.coverage.scores):
            chances = probabilities(train.take(seen), train.frame[unseen])
            errors.extend(worst_errors(chances, train.labels[unseen]))
    theirs = Coverage(np.sort(errors)).bounds(probabilities(train, test.frame), COVERAGE)
    ours = model.answer(test.frame, Query(coverage=COVERAGE))

    def measure(who: str, sure: Bools, possible: Bools) -> Trial:
        covered = ((sure <= test.labels) & (test.labels <= sure | possible)).all(axis=1)
        return {f"{who} coverage": covered.mean(), f"{who} possible": possible.sum(axis=1).mean()}

    return measure("our", ours.sure, ours.possible) | measure("peer", *theirs)


def try_copies(train: Examples, test: Examples, seed: int, rows: int) -> Trial:
    copied = train.take(np.arange(min(rows, len(train))).repeat(COPIES))
    answers = fit(shuffled(copied, seed), seed).answer(test.frame)
    accuracy = (answers.sets == test.labels).all(axis=1).mean()
    gap = abs(answers.confidence.mean() - accuracy)
    return {"confidence": answers.confidence.mean(), "accuracy": accuracy, "gap": gap}


def run(examples: Examples, n_splits: int, copied_rows: int) -> dict[object, dict[str, Floats]]:
    """For each experiment, each of its measures in every split. A third of the rows is tested."""
    trials = defaultdict(list)
    for seed in range(n_splits):
        train, test = shuffled(examples, seed).split(np.arange(len(examples)) % 3 == 0)
        model = fit(train, seed)
        for level in LEVELS:
            trials[level].append(try_acceptance(model, test, level))
        trials["coverage"].append(try_coverage(model, train, test, seed))
        trials["copies"].append(try_copies(train, test, seed, copied_rows))
    return {key: {m: np.array([t[m] for t in own]) for m in own[0]} for key, own in trials.items()}


def acceptance_line(own: dict[str, Floats]) -> list[object]:
    accepted = own["accepted"]
    right = f"{own['right'].sum() / accepted.sum():.1%}" if accepted.any() else ""
    shares = f"{accepted.mean():.1%}", f"{own['hindsight'].mean():.1%}"
    return [*shares, right, own["below"].sum(), own["broken"].sum()]


def means(own: dict[str, Floats]) -> list[str]:
    return [f"{values.mean():.3f}" for values in own.values()]


def print_results(results: dict[str, dict[object, dict[str, Floats]]]) -> None:
    print_table(
        "Acceptance",
        ["Set", "Level", "Accepted", "Best in hindsight", "Right", "Splits below", "Beyond chance"],
        ([n, level, *acceptance_line(r[level])] for n, r in results.items() for level in LEVELS),
    )
    print_table(
        f"Coverage at {COVERAGE}",
        ["Set", "Covered", "Possible labels", "Peer: covered", "Peer: possible labels"],
        ([name, *means(result["coverage"])] for name, result in results.items()),
    )
    print_table(
        f"Each training row {COPIES} times",
        ["Set", "Confidence", "Accuracy", "Mean gap in a split"],
        ([name, *means(result["copies"])] for name, result in results.items()),
    )


def unfamiliar_shares(data: Path, name: str) -> list[list[str]]:
    train = read_table(data, name)
    model, frame = fit(train.examples()), read_table(data, name, train.schema).frame
    cases = {"as they are": frame}
    if name == "ai4i":
        celsius, blank, places = frame.values.copy(), frame.values.copy(), train.schema.positions
        celsius[:, [place for column, place in places.items() if "[K]" in column]] -= 273.15
        blank[:, places["Torque [Nm]"]] = np.nan
        cases["in Celsius"] = Frame(celsius, frame.typed)
        cases["torque left blank"] = Frame(blank, frame.typed)
    return [
        [name, case, f"{model.answer(rows).unfamiliar.mean():.2%}"] for case, rows in cases.items()
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--rows", type=int, help="use a sample of at most this many rows")
    parser.add_argument("--copied-rows", type=int, default=1000, help="training rows to repeat")
    options = parser.parse_args()
    print_platform("scikit-learn")
    results = {}
    for name in options.only or SETS:
        examples = shuffled(load(options.data, name), 0, options.rows)
        results[name] = run(examples, options.splits, options.copied_rows)
    print_results(results)
    shares = [row for name in ("ai4i", "semeval") for row in unfamiliar_shares(options.data, name)]
    print_table("Unfamiliar test rows", ["Set", "Rows", "Unfamiliar"], shares)


if __name__ == "__main__":
    main()
