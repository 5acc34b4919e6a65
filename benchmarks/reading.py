"""Time and memory of reading a generated CSV file, beside pandas.

python -m benchmarks.reading [--megabytes 10 30 100] [--repeats 5]
"""

import argparse
import csv
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.data import FileOptions, read_file
from app.limits import Limits

MEGABYTE = 1_000_000
NUMBERS = 48
CHUNK_ROWS = 1_000
STYLES: dict[str, dict[str, Any]] = {
    "plain": {},
    "CRLF": {"lineterminator": "\r\n"},
    "text quoted": {"quoting": csv.QUOTE_NONNUMERIC},
    "all quoted": {"quoting": csv.QUOTE_ALL},
}


def generate(path: Path, megabytes: float, style: str = "plain") -> None:
    """Rows of 48 decimals with a few gaps, a count, a category and a column of tags."""
    random = np.random.default_rng(0)
    tags = np.array([f"tag{index}" for index in range(12)])
    with path.open("w") as file:
        while file.tell() < megabytes * MEGABYTE:
            numbers = random.normal(size=(CHUNK_ROWS, NUMBERS)).round(5)
            numbers[random.random(numbers.shape) < 0.01] = np.nan
            frame = pd.DataFrame(numbers).add_prefix("x")
            frame["count"] = random.poisson(20, CHUNK_ROWS)
            frame["colour"] = random.choice(["red", "green", "blue"], CHUNK_ROWS)
            frame["tags"] = ["|".join(tags[on]) for on in random.random((CHUNK_ROWS, 12)) < 0.2]
            frame.to_csv(file, header=not file.tell(), index=False, **STYLES[style])


def with_labelset(path: Path) -> int:
    return len(read_file(path, FileOptions(label_columns=("tags",)), Limits(), "train"))


def with_pandas(path: Path) -> int:
    return len(pd.read_csv(path))


READERS = (with_labelset, with_pandas)


def median_seconds(path: Path, repeats: int) -> list[float]:
    """The readers take turns, so that a busy moment slows both."""
    times: list[list[float]] = [[] for _ in READERS]
    for _ in range(repeats):
        for read, taken in zip(READERS, times, strict=True):
            start = time.perf_counter()
            read(path)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def peak_growth(read: Callable[[Path], int], path: Path, warm_up: Path) -> int:
    """How far a reading raises the peak resident memory of a fresh process. Linux only."""
    read(warm_up)
    before = _memory("VmRSS")
    read(path)
    return _memory("VmHWM") - before


def _memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def measure(path: Path, style: str, warm_up: Path, repeats: int) -> str:
    rows = {read(path) for read in READERS}
    if len(rows) > 1:
        raise SystemExit(f"The readers disagree on the number of rows: {rows}")
    ours, theirs = median_seconds(path, repeats)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peak, their_peak = (pool.apply(peak_growth, (read, path, warm_up)) for read in READERS)
    size = path.stat().st_size
    return (
        f"| {size / MEGABYTE:.0f} MB, {style} | {rows.pop():,} | {ours:.2f} s | {theirs:.2f} s "
        f"| {ours / theirs:.2f} | {peak / MEGABYTE:.0f} MB | {peak / size:.2f} "
        f"| {their_peak / MEGABYTE:.0f} MB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[10, 30, 100])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| File | Rows | Time | pandas | Ratio | Peak memory | Over file size | pandas |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path, warm_up = Path(folder, "rows.csv"), Path(folder, "warm-up.csv")
        generate(warm_up, 0.1)
        *smaller, largest = arguments.megabytes
        for megabytes, style in [*product(smaller, ["plain"]), *product([largest], STYLES)]:
            generate(path, megabytes, style)
            print(measure(path, style, warm_up, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
