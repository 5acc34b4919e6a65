"""Fine-tuning beside the frozen encoder and SetFit: micro F1, CPU time and peak memory.

Each fit has a process of its own and one core, and its time includes imports and loading.
"""

import multiprocessing
import os
import resource
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import labelset
from benchmarks.data import arguments
from benchmarks.few_labels import SETS, Task
from benchmarks.output import print_platform, print_table
from benchmarks.setfit_peer import fit_setfit

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = {
    "banking": "default",
    "german": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "semeval": "intfloat/e5-small-v2",
}
OPTIONS, LEVELS = ("accept", "precision"), ((0.5, 0.8), (0.7, 0.9))
"""Few whole sets are right on these tables."""


class Result(NamedTuple):
    seconds: float
    megabytes: float
    micro_f1: float
    macro_f1: float | None = None
    guarantees: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.micro_f1:.4f} ({self.seconds:,.0f} s, {self.megabytes:,.0f} MB)"


Line = tuple[str, Result, Result, str]


def cost() -> tuple[float, float]:
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def ours(task: Task, rows: int, encoder: str, fine_tune: bool) -> Result:
    warnings.simplefilter("ignore")
    model = task.fit(rows, encoder, fine_tune=fine_tune)
    spent = cost()

    def score(metric: str) -> float:
        return model.evaluate(task.test, label_columns="tags", objective=metric)["scores"][metric]

    kept = [cell for own in LEVELS if fine_tune for cell in guarantees(model, task.test, *own)]
    return Result(*spent, score("micro_f1"), score("macro_f1"), kept)


def guarantees(
    model: labelset.Model, test: pd.DataFrame, accept: float, precision: float
) -> list[str]:
    answers = model.predict(test["text"].tolist(), accept=accept, precision=precision)
    pairs = list(zip(answers, (set(cell.split("|")) - {""} for cell in test["tags"]), strict=True))
    accepted = [set(answer["labels"]) == truth for answer, truth in pairs if answer["accepted"]]
    applied = [label in truth for answer, truth in pairs for label in answer["applied"]]
    return [f"{np.mean(a):.3f} of {len(a):,}" if a else "None" for a in (accepted, applied)]


def setfit(task: Task, rows: int) -> Result:
    warnings.simplefilter("ignore")

    score = fit_setfit(task.pool, rows, list(task.descriptions), MINILM)
    return Result(*cost(), score(task.test))


def alone(work: Callable[..., Result], *given: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *given).result()


def few_labels(folder: Path, names: Sequence[str], counts: list[int]) -> Iterator[Line]:
    for name, rows in product(names, counts):
        task = Task.read(folder, name)
        frozen, tuned = (alone(ours, task, rows, "default", tunes) for tunes in (False, True))
        yield f"{name}, {rows} rows", frozen, tuned, str(alone(setfit, task, rows))


def tables(folder: Path, names: Sequence[str], encoder: str | None) -> Iterator[Line]:
    for name in names:
        files = (folder / f"{name}-{part}.csv.gz" for part in ("train", "test"))
        train, test = (pd.read_csv(file, keep_default_na=False) for file in files)
        given = Task(train, test, {}), len(train), encoder or ENCODERS.get(name, "default")
        frozen, tuned = (alone(ours, *given, tunes) for tunes in (False, True))
        yield name, frozen, tuned, f"{frozen.macro_f1:.4f}, {tuned.macro_f1:.4f}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", help="for the whole tables, in place of each one's usual")
    parser.add_argument("--few", type=int, nargs="+", help="these numbers of labelled rows instead")
    options = parser.parse_args()
    os.environ.update(LABELSET_CORES="1", OMP_NUM_THREADS="1", LABELSET_ENCODER_CACHE="")
    print_platform("torch", "transformers", "onnxruntime")
    lines = (
        few_labels(options.data / "few-labels", options.only or SETS, options.few)
        if options.few
        else tables(options.data / "tables", options.only or ENCODERS, options.encoder)
    )
    last = "SetFit" if options.few else "Macro F1, frozen and tuned"
    print_table("Micro F1 (CPU s, peak MB)", ["Set", "Frozen", "Tuned", last], [])
    kept = []
    for name, frozen, tuned, other in lines:
        print(f"| {name} | {frozen} | {tuned} | {other} |", flush=True)
        kept.append([name, *tuned.guarantees])
    asked = [f"`{o}={level}`" for own in LEVELS for o, level in zip(OPTIONS, own, strict=True)]
    print_table("The share that is right, when tuned", ["Set", *asked], kept)


if __name__ == "__main__":
    main()
