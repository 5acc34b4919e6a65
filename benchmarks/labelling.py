"""The labelling loop: whether `next` beats random rows, and whether its guarantees then hold.

A pool's own tags answer each question. The steps are the service's, called in this process.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from app.services.datasets import dataset_store, drafts
from app.services.datasets.adding import add_rows
from app.services.datasets.labelling import next_rows
from app.services.datasets.requests import NextOptions
from app.services.datasets.rows import read_dataset
from app.serving.workspace import Workspace
from app.settings import Settings
from benchmarks.data import arguments
from benchmarks.few_labels import SETS, Task
from benchmarks.output import print_platform, print_table
from core.monitor import SILENT
from core.query.types import Answers, Query
from labelset.limits import Limits
from labelset.model_file import ModelFile
from labelset.options import FileOptions, Recipe
from labelset.sources import InlineRows
from labelset.tables import read_rows
from labelset.tables.parsed import DataSummary
from labelset.training import NamedExamples, Provenance, Training

ROUNDS = (20, 40, 60, 80, 100, 130, 160, 200, 300)
SCORED = (60, 100, 200)
ACCEPT, PRECISION, COVERAGE = 0.5, 0.7, 0.9


class Loop:
    """A dataset's name fixes its random order, and so is the seed."""

    def __init__(self, workspace: Workspace, task: Task, name: str) -> None:
        self.workspace, self.task, self.name, self.answered = workspace, task, name, 0
        rows = [{"id": id, "text": text} for id, text in enumerate(task.pool["text"])]
        self._add(features=rows, id_column="id", label_descriptions=task.descriptions)

    def label(self, total: int) -> None:
        asked = next_rows(self.workspace, self.name, NextOptions(limit=total - self.answered)).items
        tags = self.task.pool["tags"][[int(row.id) for row in asked]]
        self._add(features=[{"id": row.id} for row in asked], labels=as_lists(tags))
        self.answered = total

    def fit(self, trust_every_row: bool = False) -> ModelFile:
        dataset, rows = read_dataset(self.workspace, self.name, FileOptions(), "train", None)
        named = NamedExamples.of(replace(rows, fair=None) if trust_every_row else rows)
        source = Provenance(data=DataSummary.of(rows), fingerprint="", warnings=[], dataset=dataset)
        return Training(named, Recipe(), 0, None, None).fit(source, SILENT)

    def retrain(self) -> ModelFile:
        _, manifest = dataset_store(self.workspace).resolve(self.name)
        drafts.save_draft(self.workspace, file := self.fit(), 0, drafts.basis(manifest))
        return file

    def _add(self, **fields: object) -> None:
        add_rows(self.workspace, self.name, InlineRows(fields), None)


def as_lists(tags: pd.Series) -> list[list[str]]:
    return [cell.split("|") if cell else [] for cell in tags]


def answers(file: ModelFile, task: Task, query: Query) -> tuple[Answers, np.ndarray]:
    body = {"features": [{"text": text} for text in task.test["text"]]}
    schema = file.card.columns
    frame = read_rows(body, Limits(), "predict", schema).frame
    truth = np.array([np.isin(schema.labels, tags) for tags in as_lists(task.test["tags"])])
    return file.model.answer(frame, query), truth


def micro_f1(file: ModelFile, task: Task) -> float:
    given, truth = answers(file, task, Query(objective="micro_f1"))
    return float(2 * (given.sets & truth).sum() / (given.sets.sum() + truth.sum()))


def promises(file: ModelFile, task: Task) -> dict[str, float]:
    """What came true on the test rows. NaN where nothing was promised."""
    query = Query(accept=ACCEPT, precision=PRECISION, coverage=COVERAGE)
    (given, truth), record = answers(file, task, query), file.model.held_out
    is_right = (given.sets == truth).all(axis=1)
    is_covered = ((given.sure <= truth) & (truth <= given.sure | given.possible)).all(axis=1)
    on_test = 2 * (given.sets & truth).sum() / (given.sets.sum() + truth.sum())
    return {
        "rows": record.bin_rows.sum(),
        "exact match": record.scores.exact_match - is_right.mean(),
        "micro F1": record.scores.micro_f1 - on_test,
        "accept": is_right[given.accepted].mean() if given.accepted.any() else np.nan,
        "precision": truth[given.applied].mean() if given.applied.any() else np.nan,
        "coverage": is_covered.mean(),
    }


def run(workspace: Workspace, task: Task, name: str) -> Iterator[tuple[str, float]]:
    # With no model, `next` gives random rows: those that the loop's own random half follows.
    random = Loop(workspace, task, name)
    for total in SCORED:
        random.label(total)
        yield f"random {total}", micro_f1(random.fit(), task)
    dataset_store(workspace).delete(name)

    loop = Loop(workspace, task, name)
    file = loop.retrain()
    for total in ROUNDS:
        loop.label(total)
        file = loop.retrain()
        if total in SCORED:
            yield f"next {total}", micro_f1(file, task)
    for rows, own in (("fair", file), ("all", loop.fit(trust_every_row=True))):
        yield from ((f"{rows} {key}", value) for key, value in promises(own, task).items())


def with_error(values: np.ndarray) -> str:
    return f"{values.mean():+.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def kept(values: np.ndarray, level: float) -> str:
    made = values[~np.isnan(values)]
    return f"{made.mean():.3f}; {(made < level).sum()} of {len(made)}" if len(made) else "None"


def choice_row(name: str, runs: pd.DataFrame) -> list[str]:
    ours, random = (runs[[f"{way} {n}" for n in SCORED]].to_numpy() for way in ("next", "random"))
    pairs = zip(ours.mean(axis=0), random.mean(axis=0), strict=True)
    cells = [f"{a:.3f} ({b:.3f})" for a, b in pairs]
    return [name, *cells, with_error((ours - random).mean(axis=1))]


def promise_row(name: str, rows: str, runs: pd.DataFrame) -> list[str]:
    levels = {"accept": ACCEPT, "precision": PRECISION, "coverage": COVERAGE}
    return [
        name,
        f"{runs[f'{rows} rows'].mean():.0f} {rows}",
        *(with_error(runs[f"{rows} {score}"].to_numpy()) for score in ("exact match", "micro F1")),
        *(kept(runs[f"{rows} {key}"].to_numpy(), level) for key, level in levels.items()),
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print_platform()
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        workspace = Workspace.open(Settings(store=Path(folder), database_url=None))
        for seed in range(options.seeds):
            for name in options.only or SETS:
                task = Task.read(options.data / "few-labels", name)
                found[name].append(dict(run(workspace, task, f"{name}-{seed}")))
                print(name, seed, found[name][-1], file=sys.stderr, flush=True)
    runs = {name: pd.DataFrame(own) for name, own in found.items()}
    runs["All"] = pd.concat(runs.values())
    print_table(
        "Micro F1 by `next` (and by random rows)",
        ["Set", *(f"{total} rows" for total in SCORED), "Mean gain"],
        (choice_row(name, own) for name, own in runs.items()),
    )
    print_table(
        f"After {ROUNDS[-1]} answers: held-out less test scores, and the guarantees (mean; misses)",
        [
            "Set",
            "Held out",
            "Exact match",
            "Micro F1",
            f"accept={ACCEPT}",
            f"precision={PRECISION}",
            f"coverage={COVERAGE}",
        ],
        (promise_row(name, rows, own) for name, own in runs.items() for rows in ("fair", "all")),
    )


if __name__ == "__main__":
    main()
