"""The library's start-up, and its memory on long files, each in new processes that take turns."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.output import print_platform, print_table

ROOT = Path(__file__).parents[1]
TICKET = {"text": "I was charged twice", "channel": "chat", "opened": "2025-06-02"}


def cost(*command: object, folder: Path) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of a process."""
    process = subprocess.Popen([*map(str, command)], cwd=folder, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def start_up(folder: Path, repeats: int, beside: str | None) -> None:
    first = f"import labelset; labelset.load('m.safetensors').predict([{TICKET!r}])"
    scripts = {
        "Import numpy, scipy.sparse and pyarrow": (
            sys.executable,
            "import numpy, scipy.sparse, pyarrow",
        ),
        "Load a model and answer one text": (sys.executable, first),
        "`import labelset`": (sys.executable, "import labelset"),
    }
    if beside:
        scripts["`import labelset`, the other installation"] = (beside, "import labelset")
    turns = [
        [cost(python, "-c", script, folder=folder)[0] for python, script in scripts.values()]
        for _ in range(repeats)
    ]
    seconds = np.median(turns, axis=0)
    rows = [
        [name, f"{s:.3f}", f"{s / seconds[0]:.2f}"]
        for name, s in zip(scripts, seconds, strict=True)
    ]
    print_table("A new process", ["Work", "CPU s", "Times the first"], rows)


def long_files(folder: Path, least: int) -> None:
    header, *tickets = (ROOT / "examples/new-tickets.csv").read_text().splitlines(keepends=True)
    command, rows = Path(sys.executable).with_name("labelset"), []
    for count in (least, 10 * least):
        with (folder / "long.csv").open("w") as file:
            file.write(header)
            file.writelines(f"{n}-{tickets[n % len(tickets)]}" for n in range(count))
        arguments = "predict long.csv --model m.safetensors --keep id -o out.csv".split()  # noqa: SIM905
        seconds, megabytes = cost(command, *arguments, folder=folder)
        rows.append([f"{count:,}", f"{seconds:.1f}", f"{megabytes:.0f}"])
    print_table("`labelset predict` on a CSV file", ["Rows", "CPU s", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--rows", type=int, default=100_000, help="of the shorter file")
    parser.add_argument("--beside", metavar="PYTHON", help="that of another installation")
    options = parser.parse_args()
    print_platform("pyarrow")
    for package in ("app", "core", "labelset"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, as a child's peak memory starts from its parent's.
        command = Path(sys.executable).with_name("labelset")
        train = ("train", ROOT / "examples/tickets.csv", "--labels", "tags", "-o", "m.safetensors")
        subprocess.run([command, *train], cwd=folder, check=True, capture_output=True)
        start_up(folder, options.repeats, options.beside)
        if options.rows:
            long_files(folder, options.rows)


if __name__ == "__main__":
    main()
