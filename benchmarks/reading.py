"""Time and memory of reading generated files, beside pandas or another checkout of labelset.

python -m benchmarks.reading [--against CHECKOUT] [--megabytes 10 30 100] [--repeats 5]
"""

import argparse
import csv
import importlib
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.output import print_platform, print_table

MEGABYTE = 1_000_000
NUMBERS = 48
CHUNK_ROWS = 1_000
CSV_STYLES: dict[str, dict[str, Any]] = {
    "plain": {},
    "CRLF": {"lineterminator": "\r\n"},
    "text quoted": {"quoting": csv.QUOTE_NONNUMERIC},
    "all quoted": {"quoting": csv.QUOTE_ALL},
}
STYLES = [*CSV_STYLES, "Parquet", "JSON Lines"]

Reader = Callable[[Path, str], int]


class Run(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float
    peak_growth: int
    """How far the reading raised the process's peak resident memory. Linux only."""


def generate(path: Path, megabytes: float, style: str) -> None:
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
            if style == "JSON Lines":
                frame.to_json(file, orient="records", lines=True)
            else:
                frame.to_csv(file, header=not file.tell(), index=False, **CSV_STYLES.get(style, {}))
    if style == "Parquet":
        pd.read_csv(path).to_parquet(path)


def with_labelset(checkout: Path, path: Path, style: str) -> int:
    """Imports late, so that each process takes its own checkout's code."""
    sys.path.insert(0, str(checkout))
    layouts = ("labelset/tables", "app/data", "app/readers")  # newest first
    package, reader = next(p for p in layouts if (checkout / p / "__init__.py").exists()).split("/")
    data = importlib.import_module(f"{package}.{reader}")
    limits = importlib.import_module(f"{package}.limits").Limits()
    return len(data.read_file(path, data.FileOptions(label_columns=("tags",)), limits, "train"))


def with_pandas(path: Path, style: str) -> int:
    others = {"Parquet": pd.read_parquet, "JSON Lines": partial(pd.read_json, lines=True)}
    return len(others.get(style, pd.read_csv)(path))


def run(read: Reader, path: Path, style: str) -> Run:
    before, start, cpu_start = _memory("VmRSS"), time.perf_counter(), time.process_time()
    rows = read(path, style)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return Run(rows, seconds, cpu_seconds, _memory("VmHWM") - before)


def _memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def compare(
    readers: Sequence[Reader], folder: Path, megabytes: float, style: str, repeats: int
) -> list[str]:
    """Each reader has a fresh process, and they take turns, so that a busy moment slows both."""
    path, warm_up = folder / "rows", folder / "warm-up"
    generate(warm_up, 0.1, style)
    generate(path, megabytes, style)
    with ExitStack() as stack:
        pools = [stack.enter_context(multiprocessing.get_context("spawn").Pool(1)) for _ in readers]
        turns = [
            [
                pool.apply(run, (read, file, style))
                for pool, read in zip(pools, readers, strict=True)
            ]
            for file in (warm_up, *[path] * repeats)
        ][1:]
    ours, theirs = zip(*turns, strict=True)
    if ours[0].rows != theirs[0].rows:
        raise SystemExit(f"The readers found {ours[0].rows:,} and {theirs[0].rows:,} rows.")
    cells = [f"{path.stat().st_size / MEGABYTE:.0f} MB, {style}", f"{ours[0].rows:,}"]
    for clock in ("seconds", "cpu_seconds"):
        own, other = (statistics.median(getattr(r, clock) for r in runs) for runs in (ours, theirs))
        cells += [f"{own:.2f}, {other:.2f}", f"{own / other:.2f}"]
    return [*cells, ", ".join(f"{r.peak_growth / MEGABYTE:.0f}" for r in turns[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, in place of pandas")
    parser.add_argument("--megabytes", type=float, nargs="+", default=[10, 30, 100])
    parser.add_argument("--styles", nargs="+", choices=STYLES, default=STYLES)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    other = partial(with_labelset, arguments.against) if arguments.against else with_pandas
    readers = partial(with_labelset, Path(__file__).parents[1]), other
    *smaller, largest = arguments.megabytes
    cases = [*product(smaller, ["plain"]), *product([largest], arguments.styles)]
    print_platform("pyarrow", "pandas")
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            f"Reading: ours, then that of {arguments.against or 'pandas'}",
            ["File", "Rows", "Seconds", "Ratio", "CPU seconds", "Ratio", "Peak memory, MB"],
            [compare(readers, Path(folder), *case, arguments.repeats) for case in cases],
        )


if __name__ == "__main__":
    main()
