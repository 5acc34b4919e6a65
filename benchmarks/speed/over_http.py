"""Requests over HTTP: on yeast, and with text on semeval."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.output import print_table
from benchmarks.service import Client, encode, peak_megabytes, running_service
from benchmarks.speed.load import Address, Target
from benchmarks.speed.peer import read_texts, running_peer
from benchmarks.speed.timing import Finding, Plan, in_turns, ratio
from core.arrays import Floats, Floats32
from core.examples import Examples

ALGORITHMS = ("rcnet", "pcc", "m2cc", "auto")
CHAIN = "FastAPI and scikit-learn's chain"
CONNECTIONS = 8
TEXTS = "semeval"


def one_row(plan: Plan) -> Iterator[Finding]:
    seen, unseen = _yeast(plan)
    rows = unseen.values[:, None]
    with running_service() as client, running_peer("chain", plan.folder.path) as peer:
        targets = {f"`{a}`": _trained(plan, client, seen, a, rows) for a in ALGORITHMS}
        ours = list(targets)
        for name, path in (("Peer", "/predict"), ("Parse only", "/parse")):
            targets[name] = Target(peer, path, _bodies("", rows), plan.seconds)
        for connections in (CONNECTIONS, 1):
            work = f"One row, {connections} connection{'s' * (connections > 1)}"
            results = _compare(plan, work, targets, connections)
            rate, cpu = results["Peer"][0], results["Parse only"][1]
            for name in ours:
                yield ratio(f"{work}, {name}", CHAIN, results[name][0] / rate, "the requests/s")
                yield ratio(
                    f"{work}, {name}", "A parse-only route", results[name][1] / cpu, "the CPU"
                )
        peaks = map(peak_megabytes, (client.server.process.pid, peer.pid))
        print("\nPeak memory: our API process {:.0f} MB, the peer {:.0f} MB.".format(*peaks))


def one_text(plan: Plan) -> Iterator[Finding]:
    train, test = (plan.folder.path / f"tables/{TEXTS}-{part}.csv.gz" for part in ("train", "test"))
    rows = [[[text]] for text in read_texts(test)[0]]
    with running_service() as client, running_peer("text", train) as peer:
        fields = {"name": "text", "label_columns": "tags"}
        job = client.server.http.post("/train", data=fields, files={"file": train.read_bytes()})
        if (ended := client.server.finish(job.raise_for_status().json()))["error"]:
            raise RuntimeError(ended["error"])
        targets = {
            name: Target(address, "/predict", _bodies("text", rows), plan.seconds)
            for name, address in (("`auto`", _address(client)), ("Peer", peer))
        }
        for connections in (CONNECTIONS, 1):
            work = f"One text, {connections} connection{'s' * (connections > 1)}"
            ours, theirs = _compare(plan, work, targets, connections).values()
            yield ratio(work, "FastAPI, TF-IDF and LinearSVC", ours[1] / theirs[1], "the CPU")


def thousand_rows(plan: Plan) -> Iterator[Finding]:
    seen, unseen = _yeast(plan)
    rows = np.resize(unseen.values, (1_000, unseen.n_features))
    with running_service() as client, running_peer("chain", plan.folder.path) as peer:
        targets = {}
        for algorithm in ALGORITHMS[:2]:
            targets[f"`{algorithm}`, JSON"] = _trained(plan, client, seen, algorithm, [rows])
            targets[f"`{algorithm}`, binary tensors"] = _tensor(plan, client, algorithm, rows)
        targets["Peer"] = Target(peer, "/predict", _bodies("", [rows]), plan.seconds)
        results = _compare(plan, "1,000 rows", targets, 1)
    theirs = results.pop("Peer")
    for name, ours in results.items():
        yield ratio(f"1,000 rows, {name}", CHAIN, theirs[2] / ours[2], "faster")


def two_processes(plan: Plan) -> Iterator[Finding]:
    """With eight rows of `auto` to a request, the model is most of the work."""
    seen, unseen = _yeast(plan)
    rows = np.resize(unseen.values, (50, 8, unseen.n_features))
    with running_service() as one, running_service(processes=2) as two:
        targets = {"One process": _trained(plan, one, seen, "auto", rows)}
        _copy("auto", one, two)
        targets["Two"] = Target(_address(two), "/predict", _bodies("auto", rows), plan.seconds)
        first, second = _compare(plan, "Eight rows of `auto`", targets, 2 * CONNECTIONS).values()
    yield ratio("`serve --processes 2`", "One process", second[0] / first[0], "the requests/s")


def under_load(plan: Plan) -> Iterator[Finding]:
    seen, unseen = _yeast(plan)
    with running_service() as client:
        probe = _trained(plan, client, seen, "pcc", unseen.values[:, None])
        many = _bodies("pcc", [np.resize(unseen.values, (10_000, unseen.n_features))])
        bulk = Target(_address(client), "/predict", many, plan.seconds)
        bulk.latencies(0)

        def while_training() -> float:
            job = client.submit("busy", seen, "m2cc", order_iterations=1_000_000)
            client.server.under_way(job)
            p99 = probe.p99()
            client.server.http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
            time.sleep(2)
            return p99

        def beside_batches() -> float:
            sender = get_context("fork").Process(
                target=bulk.latencies, args=(3 * plan.seconds + 1,)
            )
            sender.start()
            time.sleep(0.5)
            p99 = probe.p99()
            sender.join()
            if sender.exitcode:
                raise RuntimeError("The batches were not answered.")
            return p99

        idle, *loaded = p99s = in_turns(plan.repeats, probe.p99, while_training, beside_batches)
    header = ["Idle", "While a job trains", "Beside 10,000-row batches"]
    print_table("One-row p99 of `pcc`, ms", header, [[f"{1e3 * p99:.2f}" for p99 in p99s]])
    for name, p99 in zip(header[1:], loaded, strict=True):
        yield ratio(f"One-row p99 {name.lower()}", "Idle p99", p99 / idle, "as long")


def other_installation(plan: Plan) -> Iterator[Finding]:
    """Each trains its own models, so what a newer model does besides is counted too."""
    if plan.beside is None:
        return
    seen, unseen = _yeast(plan)
    with ExitStack() as stack:
        clients = {
            "this": stack.enter_context(running_service()),
            "other": stack.enter_context(running_service(command=(plan.beside, "serve"))),
        }
        algorithms = ("rcnet", "pcc", "auto")
        targets = {
            f"`{algorithm}`, {name}": _trained(
                plan, client, seen, algorithm, unseen.values[:, None]
            )
            for algorithm in algorithms
            for name, client in clients.items()
        }
        for connections in (CONNECTIONS, 1):
            work = f"One row, {connections} connection{'s' * (connections > 1)}"
            cpu = np.array([*_compare(plan, work, targets, connections).values()])[:, 1]
            for algorithm, value in zip(algorithms, cpu[::2] / cpu[1::2], strict=True):
                yield ratio(f"{work}, `{algorithm}`", "The other installation", value, "the CPU")


def _compare(
    plan: Plan, title: str, targets: dict[str, Target], connections: int
) -> dict[str, Floats]:
    for target in targets.values():
        target.latencies(plan.seconds / 2, connections)  # loads models and starts processes
    measures = (partial(target.measure, connections) for target in targets.values())
    results = dict(zip(targets, in_turns(plan.repeats, *measures), strict=True))
    rows = [
        [name, f"{rate:,.0f}", f"{1e3 * cpu:.2f}", f"{1e3 * median:.2f}"]
        for name, (rate, cpu, median) in results.items()
    ]
    print_table(title, ["", "Requests/s", "CPU ms", "Median ms"], rows)
    return results


def _yeast(plan: Plan) -> tuple[Examples, Examples]:
    return plan.folder.load("raw", "yeast").splits()[0]


def _trained(
    plan: Plan, client: Client, seen: Examples, algorithm: str, batches: Iterable[Floats32]
) -> Target:
    client.train(algorithm, seen, algorithm)
    return Target(_address(client), "/predict", _bodies(algorithm, batches), plan.seconds)


def _tensor(plan: Plan, client: Client, model: str, rows: Floats32) -> Target:
    """Asks for what /predict gives by default."""
    given = {"name": "features", "datatype": "FP32", "shape": rows.shape}
    head = encode(
        {
            "inputs": [{**given, "parameters": {"binary_data_size": rows.nbytes}}],
            "outputs": [{"name": n} for n in ("labels", "label_names", "probability", "exact")],
            "parameters": {"binary_data_output": True},
        }
    )
    path, header = f"/v2/models/{model}/infer", f"Inference-Header-Content-Length: {len(head)}"
    return Target(_address(client), path, [head + rows.tobytes()], plan.seconds, header)


def _copy(model: str, source: Client, destination: Client) -> None:
    file = source.server.http.get(f"/models/{model}/file").content
    destination.server.http.put(f"/models/{model}/file", content=file).raise_for_status()


def _bodies(model: str, batches: Iterable[object]) -> list[bytes]:
    return [encode({"model": model, "features": rows}) for rows in batches]


def _address(client: Client) -> Address:
    return Address(client.server.port, client.server.process.pid)
