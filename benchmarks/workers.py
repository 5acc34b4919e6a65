"""Two workers of one core each against one, on a search with restarts and a cross-validation.

    python -m benchmarks.workers [--repeats 2] [--iterations 2000]

The data is generated. A time runs from a job's acceptance to its end, and is the median of the
repeats. Each worker is pinned to a core, which it shares with the idle API. Linux only.
"""

import argparse
import os
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from benchmarks.output import print_platform, print_table
from tests.service.processes import COMMAND, Deployment, eventually
from tests.service.support import QUICK, answers, generated, ranking

ROWS = generated(1500, 20, 12)


def requests(iterations):
    params = {"order_iterations": iterations}
    search = {"name": "search", "algorithm": "m2cc", "params": {**params, "restarts": 8}}
    candidates = [{"algorithm": "m2cc", "params": {**params, "penalty": p}} for p in (0.5, 5.0)]
    return {
        "M2CC with eight restarts": ("/train", search),
        "Five folds of two candidates": ("/evaluate", {"algorithms": candidates, "folds": 5}),
    }


def run(server, route, options):
    """The job's seconds and its result."""
    job = server.finish(server.submit(route, **options, **ROWS))
    assert job["status"] == "succeeded", job
    start, end = (datetime.fromisoformat(job[field]) for field in ("created_at", "finished_at"))
    result = answers(server, "search", ROWS["features"]) if job["model"] else ranking(job)
    return (end - start).total_seconds(), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--iterations", type=int, default=2000)
    options = parser.parse_args()

    runs = {name: [] for name in requests(options.iterations)}
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        server = deployment.server(workers=0)
        for core in sorted(os.sched_getaffinity(0))[:2]:
            worker = deployment.worker(["taskset", "-c", str(core), COMMAND, "worker"], cores=1)
            eventually(lambda worker=worker: worker.logged("worker ready"), "a worker")
            server.train("warm-up", **QUICK)
            for name, request in requests(options.iterations).items():
                runs[name].append([run(server, *request) for _ in range(options.repeats)])

    rows = []
    for name, (alone, paired) in runs.items():
        one, two = (statistics.median(seconds for seconds, _ in some) for some in (alone, paired))
        is_same = all(result == alone[0][1] for _, result in alone + paired)
        rows.append([name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", is_same])
    print_platform("dbos")
    header = ["Job", "One worker, s", "Two workers, s", "Times as fast", "Same result"]
    print_table("Many workers on one job", header, rows)


if __name__ == "__main__":
    main()
