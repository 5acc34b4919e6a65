"""Random kill -9s under prediction load: is any job lost, or any model damaged?

    python -m benchmarks.kills [--store folder|bucket] [--kills 50] [--seed 0]

Two workers take turns at three jobs on generated data: one search, a search with restarts and a
cross-validation, of which the last two run as child jobs. Each must end as an uninterrupted run
does, a search with exactly one version. Exits with 1 if any does not.

A folder goes with SQLite. A bucket needs PostgreSQL and SeaweedFS, which this starts on loopback.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import httpx

from tests.service.postgres import Postgres, find_programs
from tests.service.processes import Deployment, eventually
from tests.service.seaweed import Seaweed, bucket_settings, find_weed
from tests.service.support import RESTARTS, SLOW, behaviour, predicting, ranking

TARGETS = ("worker", "api", "everything")
WORKERS = 2
UNFINISHED_JOBS = 2
LONGEST_PAUSE_SECONDS = 3.0
REQUESTS = {
    "restarts": RESTARTS,
    "comparison": {
        "algorithms": [{"algorithm": "m2cc", "params": {"order_iterations": 200}}, "br"],
        "folds": 3,
        **{field: SLOW[field] for field in ("features", "labels", "label_names")},
    },
    "search": SLOW,
}


def submit(server, kind, name):
    if kind == "comparison":
        return server.submit("/evaluate", **REQUESTS[kind])
    return server.submit(name=name, **REQUESTS[kind])


def result(server, job):
    return ranking(job) if job["kind"] == "evaluate" else behaviour(server, job["name"])


def kill(server, target, chance):
    """Returns once the workers are back."""
    starts = len(server.logged("worker ready")) + (1 if target == "worker" else WORKERS)
    if target == "worker":
        chance.choice(server.children("worker")).kill()
    elif target == "api":
        server.process.kill()
        server.process.wait()
        server.restart()
    else:
        server.restart()
    eventually(lambda: len(server.logged("worker ready")) >= starts, "the workers")


def run_kills(server, count, chance):
    """Keep jobs coming, and strike at a random moment after each start of the workers."""
    jobs, unfinished, kills, kinds = [], [], Counter(), cycle(REQUESTS)
    for _ in range(count):
        unfinished = [job for job in unfinished if server.job(job)["finished_at"] is None]
        while len(unfinished) < UNFINISHED_JOBS:
            kind = next(kinds)
            unfinished.append(submit(server, kind, f"job-{len(jobs)}"))
            jobs.append((kind, unfinished[-1]))
        time.sleep(chance.uniform(0, LONGEST_PAUSE_SECONDS))
        target = chance.choice(TARGETS)
        kill(server, target, chance)
        kills[target] += 1
    return [(kind, server.finish(job)) for kind, job in jobs], kills


def measure(server, leftovers, count, chance):
    """What happened, and the faults among it."""
    references = {kind: submit(server, kind, kind) for kind in REQUESTS}
    expected = {kind: result(server, server.finish(job)) for kind, job in references.items()}
    row = SLOW["features"][0]
    right_answer = server.predict("search", [row])["predictions"][0]["labels"]
    with predicting(server, "search", row, clients=1) as outcomes:
        jobs, kills = run_kills(server, count, chance)

    succeeded = [(kind, job) for kind, job in jobs if job["status"] == "succeeded"]
    replies = [outcome for outcome in outcomes if isinstance(outcome, httpx.Response)]
    counts = {
        **{f"Kills of {target}": kills[target] for target in TARGETS},
        "Jobs accepted": len(jobs),
        "Of those, split into child jobs": sum(kind != "search" for kind, _ in jobs),
        "Resumptions from a checkpoint": len(server.logged("job resumed from its checkpoint")),
        "Predictions answered": len(replies),
    }
    faults = {
        "Jobs lost or failed": len(jobs) - len(succeeded),
        "Jobs with other than one version": sum(
            server.describe(job["name"])["versions"] != [1] for _, job in succeeded if job["name"]
        ),
        "Results unlike the uninterrupted run's": sum(
            result(server, job) != expected[kind] for kind, job in succeeded
        ),
        "Wrong or failed predictions": sum(
            not reply.is_success or reply.json()["predictions"][0]["labels"] != right_answer
            for reply in replies
        ),
        "Files left behind": len(leftovers()),
    }
    return counts, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("folder", "bucket"), default="folder")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    with ExitStack() as stack:
        folder, settings, bucket = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            {},
            None,
        )
        if options.store == "bucket":
            bucket = stack.enter_context(Seaweed(find_weed()))
            database = stack.enter_context(Postgres(find_programs()))
            settings = {**bucket_settings(bucket, database), "TMPDIR": folder}
        deployment = stack.enter_context(Deployment(folder, **settings))
        server = deployment.server(workers=WORKERS, cores=1, access_log=False)
        eventually(lambda: len(server.logged("worker ready")) == WORKERS, "the workers")
        leftovers = (lambda: bucket.keys("store/spool")) if bucket else server.leftovers
        counts, faults = measure(server, leftovers, options.kills, random.Random(options.seed))
    for what, number in (counts | faults).items():
        print(f"{what:40}{number:8,}")
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    main()
