"""The time to save an answer and get the next row: at first, during a retrain, and 5,000 later.

The three take turns in short blocks on one server, so that a busy machine slows them alike.
"""

import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

import labelset
from benchmarks.data import arguments
from benchmarks.labelling import as_lists
from benchmarks.output import print_platform, print_table
from benchmarks.service import running_service

POOL, FIRST, LATER = 8_000, 50, 5_000
BLOCKS, STEPS = 4, 20


def prepare(client: labelset.Client, name: str, table: pd.DataFrame, answers: int) -> None:
    """Each answer is a request and a revision of its own, as from the page."""
    truth = as_lists(table["tags"])
    labels = sorted({label for row in truth for label in row})
    rows = [{"id": id, "text": text} for id, text in enumerate(table["text"])]
    client.add_rows(name, rows, id_column="id", label_descriptions=labels)
    while answers:
        for row in client.next_rows(name, limit=min(answers, 1_000)):
            client.answer(name, row["id"], truth[int(row["id"])])
            answers -= 1
    client.wait(client.retrain(name)["job"])


def steps(client: labelset.Client, name: str, table: pd.DataFrame) -> Iterator[float]:
    truth = as_lists(table["tags"])
    (row,) = client.next_rows(name, limit=1, reviewer="timed")
    for _ in range(STEPS):
        start = time.perf_counter()
        client.answer(name, row["id"], truth[int(row["id"])])
        (row,) = client.next_rows(name, limit=1, reviewer="timed")
        yield 1e3 * (time.perf_counter() - start)


def main() -> None:
    folder = arguments(__doc__).parse_args().data
    table = pd.read_csv(folder / "tables/goemotions-train.csv.gz", nrows=POOL).fillna("")
    print_platform()
    times = defaultdict(list)
    with running_service() as service, labelset.Client(service.server.url) as client:
        prepare(client, "early", table, FIRST)
        prepare(client, "late", table, LATER)
        for _ in range(BLOCKS):
            times[f"After {FIRST} answers"] += steps(client, "early", table)
            times[f"After {LATER:,} answers"] += steps(client, "late", table)
            # The same fit as the larger draft's, which lasts for the whole block.
            job = client.train(dataset="late", name="busy", wait=False)
            service.server.under_way(job)
            times[f"After {FIRST}, during a retrain"] += steps(client, "early", table)
            assert client.cancel(job)["status"] == "cancelled", "the retrain ended too soon"
            client.wait(
                client.train([[0], [1]], labels=[["a"], ["b"]], name="idle", algorithm="br")
            )
    figures = {
        when: np.array([np.median(own), np.mean(own), max(own)]) for when, own in times.items()
    }
    first = next(iter(figures.values()))
    print_table(
        "Milliseconds to save an answer and get the next row (and as a multiple of the first)",
        ["When", "Median", "Mean", "Longest"],
        (
            [when, *(f"{ms:.0f} ({ms / base:.2f})" for ms, base in zip(own, first, strict=True))]
            for when, own in figures.items()
        ),
    )


if __name__ == "__main__":
    main()
