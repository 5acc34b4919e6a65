"""Fine-tuning beside the frozen encoder and SetFit: micro F1, CPU time and peak memory.

Each fit has a process of its own and one core, and its time includes imports and loading.
"""

import multiprocessing
import os
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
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
    "semeval": "default",
    "goemotions": "default",
}
LEVELS = (0.7, 0.8, 0.9)


class Result(NamedTuple):
    seconds: float
    megabytes: float
    micro_f1: float
    macro_f1: float | None = None
    guarantees: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.micro_f1:.3f} | {self.seconds:.0f} | {self.megabytes:.0f}"


def cost() -> tuple[float, float]:
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def ours(task: Task, rows: int, encoder: str, fine_tune: bool, keep: Path | None = None) -> Result:
    warnings.simplefilter("ignore")
    model = task.fit(rows, encoder, fine_tune=fine_tune)
    spent = cost()
    if keep:
        model.save(keep)

    def score(metric: str) -> float:
        return model.evaluate(task.test, label_columns="tags", objective=metric)["scores"][metric]

    if rows < len(task.pool):
        return Result(*spent, score("micro_f1"))
    kept = tuple(guarantees(model, task.test, level) for level in LEVELS if fine_tune)
    return Result(*spent, score("micro_f1"), score("macro_f1"), kept)


def guarantees(model: labelset.Model, test: pd.DataFrame, level: float) -> str:
    answers = model.predict(test["text"].tolist(), accept=level, precision=level)
    pairs = list(zip(answers, (set(cell.split("|")) - {""} for cell in test["tags"]), strict=True))
    accepted = [set(answer["labels"]) == truth for answer, truth in pairs if answer["accepted"]]
    applied = [label in truth for answer, truth in pairs for label in answer["applied"]]
    cells = (
        f"{np.mean(own):.3f} of {len(own):,}" if own else "none" for own in (accepted, applied)
    )
    return " | ".join([str(level), *cells])


def setfit(task: Task, rows: int) -> Result:
    warnings.simplefilter("ignore")

    score = fit_setfit(task.pool, rows, list(task.descriptions), MINILM)
    return Result(*cost(), score(task.test))


def alone(work: Callable[..., Result], *given: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *given).result()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", help="for the full tables, in place of each one's usual")
    parser.add_argument("--few", type=int, nargs="+", help="these numbers of labelled rows instead")
    parser.add_argument("--keep", type=Path, help="save the full tables' tuned models here")
    options = parser.parse_args()
    os.environ.update(LABELSET_CORES="1", OMP_NUM_THREADS="1", LABELSET_ENCODER_CACHE="")
    print_platform("torch", "transformers", "onnxruntime")
    costs = "CPU s | Peak MB"
    if options.few:
        header = ["Set", "Rows", "Frozen", costs, "Tuned", costs, "SetFit", costs]
        print_table("Micro F1 with few labelled rows", " | ".join(header).split(" | "), [])
        for name in options.only or SETS:
            task = Task.read(options.data / "few-labels", name)
            for rows in options.few:
                own = (alone(ours, task, rows, "default", tunes) for tunes in (False, True))
                print(
                    "|",
                    name,
                    "|",
                    rows,
                    "|",
                    *(f"{r} |" for r in (*own, alone(setfit, task, rows))),
                )
        return
    header = ["Table", "Encoder", "Frozen", costs, "Tuned", costs, "Macro F1, frozen and tuned"]
    print_table("Micro F1", " | ".join(header).split(" | "), [])
    kept = []
    for name in options.only or ENCODERS:
        files = (options.data / f"tables/{name}-{part}.csv.gz" for part in ("train", "test"))
        train, test = (pd.read_csv(file, keep_default_na=False) for file in files)
        given = Task(train, test, {}), len(train), options.encoder or ENCODERS[name]
        frozen = alone(ours, *given, False)
        tuned = alone(ours, *given, True, options.keep and options.keep / f"{name}.safetensors")
        macro = f"{frozen.macro_f1:.3f}, {tuned.macro_f1:.3f}"
        print(f"| {name} | {given[2]} | {frozen} | {tuned} | {macro} |", flush=True)
        kept += [[name, own] for own in tuned.guarantees]
    print_table(
        "Guarantees", ["Table", "Level", "Right, of accepted rows", "Of applied labels"], kept
    )


if __name__ == "__main__":
    main()
