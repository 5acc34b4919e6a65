"""Whether `accept`, `precision`, `coverage` and `confidence` keep their promises on real data."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.data import arguments
from benchmarks.logistic_peer import probabilities
from benchmarks.output import print_platform, print_table
from benchmarks.samples import load, read_table, shuffled
from core import ALGORITHMS, Query
from core.arrays import Bools, Floats, to_dense
from core.calibration.guarantees import Coverage, worst_errors
from core.examples import Examples
from core.folds import splits
from core.frame import Frame, Texts, objects
from core.model import Model
from labelset.limits import Limits
from labelset.tables import FileOptions, read_file

LEVELS = (0.7, 0.8, 0.9, 0.95)
COVERAGE = 0.9
TEST_ROWS, CALIBRATION_ROWS = 800, 500
SIGNATURE = "Kind regards, Customer Care. This message is meant only for its addressee."
EDITS = (str, str.upper, "RE: {}".format, "  {}!".format, ("{}\n--\n" + SIGNATURE).format)

Draw = tuple[Model, Examples, Examples]
"""A model, the rows that it was trained on, and test rows."""


def fit(examples: Examples, seed: int = 0, effort: str = "fast") -> Model:
    return ALGORITHMS["auto"](effort=effort, seed=seed).fit_examples(examples)


def divided(examples: Examples, seed: int, rows: int) -> tuple[Examples, Examples]:
    """That many random rows, and test rows."""
    examples = shuffled(examples, seed, rows + TEST_ROWS)
    return examples.split(np.arange(len(examples)) >= rows)


def with_texts(examples: Examples, texts: list[str]) -> Examples:
    return replace(examples, typed={0: Texts(objects(texts))})


def near_copies(train: Examples) -> Examples:
    copies = train.take(np.tile(np.arange(len(train)), len(EDITS)))
    return with_texts(copies, [edit(text) for edit in EDITS for text in train.typed[0].strings])


def partly_known(train: Examples) -> Examples:
    """Half of the labels are hidden in a fifth of the rows that have several, the harder ones."""
    random = np.random.default_rng(0)
    is_unfinished = (train.labels.sum(axis=1) > 1) & (random.random(len(train)) < 0.2)
    known = ~is_unfinished[:, None] | (random.random(train.labels.shape) < 0.5)
    return replace(train, targets=train.labels & known, known=known)


def shifted(checked: Examples, model: Model) -> Examples:
    """30% of the rows become unfamiliar, and get the model's own answers as their labels."""
    is_moved = np.arange(len(checked)) < 0.3 * len(checked)
    if checked.typed:
        foreign = " ".join("\N{GREEK SMALL LETTER PSI}" * 2 for _ in range(100))
        texts = checked.typed[0].strings
        checked = with_texts(checked, np.where(is_moved, texts + f" {foreign}", texts).tolist())
    else:
        values = to_dense(checked.values)
        checked = replace(checked, values=np.where(is_moved[:, None], 20 * values, values))
    answers = model.answer(checked.frame).sets
    return replace(checked, targets=np.where(is_moved[:, None], answers, checked.labels))


def trained(
    examples: Examples, count: int, rows: int, spoil=lambda own: own, effort: str = "fast"
) -> Iterator[Draw]:
    """A new fit for each draw, whose guarantees rest on its own training rows."""
    for seed in range(count):
        train, test = divided(examples, seed, rows)
        yield fit(spoil(train), seed, effort), train, test


def calibrated(examples: Examples, count: int, rows: int) -> Iterator[Draw]:
    """One fit, and new calibration and test rows, both shifted, for each draw."""
    train, rest = shuffled(examples, 0).split(np.arange(len(examples)) >= rows)
    model = fit(train)
    for seed in range(count):
        checked, test = (shifted(own, model) for own in divided(rest, seed, CALIBRATION_ROWS))
        yield model.recalibrated(checked), train, test


CASES = {
    "scene": ("scene", partial(trained, rows=1600)),
    "medical": ("medical", partial(trained, rows=652)),
    "banking": ("banking", partial(trained, rows=200)),
    "banking-balanced": ("banking", partial(trained, rows=200, effort="balanced")),
    "semeval": ("semeval", partial(trained, rows=2000)),
    "duee": ("duee", partial(trained, rows=1000)),
    "banking-near-copies": ("banking", partial(trained, rows=300, spoil=near_copies)),
    "banking-partly-known": ("banking", partial(trained, rows=500, spoil=partly_known)),
    "tox21": ("tox21", partial(trained, rows=1500)),
    "banking-shifted": ("banking", partial(calibrated, rows=700)),
    "scene-shifted": ("scene", partial(calibrated, rows=1000)),
}
WITH_PEER = ("scene", "medical")


def pool(data: Path, name: str) -> Examples:
    """Of banking, the test file, which holds nine tenths of its rows."""
    if name not in ("banking", "tox21"):
        return load(data, name)
    file, labels = (
        ("banking-test", ("tags",)) if name == "banking" else ("tox21-train", ("NR-*", "SR-*"))
    )
    path = data / "tables" / f"{file}.csv.gz"
    return read_file(path, FileOptions(label_columns=labels), Limits(), "train").examples()


def outcome(chosen: Bools, right: Bools, scores: Floats, level: float) -> list[float]:
    """How many are chosen and right, the most that any threshold allows, and two verdicts."""
    count, hits = chosen.sum(), right[chosen].sum()
    running = right[np.argsort(-scores)].cumsum() / np.arange(1, len(right) + 1)
    hindsight = np.flatnonzero(running >= level).max(initial=-1) + 1
    return [count, hits, hindsight, hits < level * count, binom.cdf(hits, count, level) < 0.05]


def covering(sure: Bools, possible: Bools, test: Examples, known: Bools) -> list[float]:
    is_covered = ((sure <= test.labels) & (test.labels <= sure | possible) | ~known).all(axis=1)
    return [is_covered.mean(), possible.sum(axis=1).mean()]


def peer_bounds(train: Examples, test: Examples) -> tuple[Bools, Bools]:
    """One-vs-rest logistic regression, also calibrated on out-of-fold predictions."""
    errors = [
        worst_errors(probabilities(train.take(seen), train.frame[unseen]), train.labels[unseen])
        for seen, unseen in splits(train, 5, 0)
    ]
    return Coverage(np.sort(np.hstack(errors))).bounds(probabilities(train, test.frame), COVERAGE)


def measure(draws: Iterator[Draw], with_peer: bool) -> dict[object, Floats]:
    """Test rows are judged on their known labels. Each measure has a line for each draw."""
    lines = defaultdict(list)
    for model, train, test in draws:
        answers = model.answer(test.frame, Query(marginals=True))
        known = np.ones(test.labels.shape, bool) if test.known is None else test.known
        right = ((answers.sets == test.labels) | ~known).all(axis=1)
        familiar = ~answers.unfamiliar
        for level in LEVELS:
            model.held_out.annotate(answers, Query(accept=level, precision=level), is_usual=True)
            rows = (own[familiar] for own in (answers.accepted, right, answers.log_probability))
            labels = answers.applied, test.labels, answers.marginals
            cells = (own[known & familiar[:, None]] for own in labels)
            lines["accept", level].append(outcome(*rows, level))
            lines["precision", level].append(outcome(*cells, level))
        bounds = [model.held_out.coverage.bounds(answers.marginals, COVERAGE)]
        bounds += [peer_bounds(train, test)] if with_peer else []
        coverages = [value for own in bounds for value in covering(*own, test, known)]
        lines["means"].append([answers.confidence.mean(), right.mean(), *coverages])
    return {key: np.array(own, float) for key, own in lines.items()}


def summary(lines: Floats) -> str:
    count, hits, hindsight, below, broken = lines.sum(axis=0)
    if not count:
        return "none"
    return f"{hits / count:.1%}, {count / max(hindsight, 1):.0%}, {below:.0f}/{broken:.0f}"


def print_results(results: dict[str, dict[object, Floats]]) -> None:
    for promise in ("accept", "precision"):
        print_table(
            f"{promise}: right, taken of the best in hindsight, draws below/beyond chance",
            ["Case", *map(str, LEVELS)],
            ([name, *(summary(own[promise, n]) for n in LEVELS)] for name, own in results.items()),
        )
    means = {name: [f"{m:.3f}" for m in own["means"].mean(axis=0)] for name, own in results.items()}
    print_table(
        f"Confidence, and coverage at {COVERAGE}",
        ["Case", "Confidence", "Right", "Covered", "Possible", "Peer: covered", "Peer: possible"],
        ([name, *own, "", ""][:7] for name, own in means.items()),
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
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    print_platform("scikit-learn")
    results = {}
    for case in options.only or CASES:
        name, draws = CASES[case]
        results[case] = measure(draws(pool(options.data, name), options.draws), case in WITH_PEER)
    print_results(results)
    if options.only:
        return
    shares = [row for name in ("ai4i", "semeval") for row in unfamiliar_shares(options.data, name)]
    print_table("Unfamiliar test rows", ["Set", "Rows", "Unfamiliar"], shares)


if __name__ == "__main__":
    main()
