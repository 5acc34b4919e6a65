"""Both papers' quality tables, through a running service, with our figures beside theirs."""

import sys
import time
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import accuracy_score, hamming_loss, jaccard_score

from benchmarks.data import DataFolder, DataSet, arguments
from benchmarks.output import print_platform, print_table
from benchmarks.service import Client, as_matrix, peak_megabytes, running_service
from core.arrays import Bools
from core.examples import Examples

METRICS = {
    "jaccard": partial(jaccard_score, average="samples", zero_division=1),
    "hamming": lambda truth, predicted: 1 - hamming_loss(truth, predicted),
    "exact_match": accuracy_score,
}


class Method(NamedTuple):
    algorithm: str
    allowed_shortfall: float
    params: dict[str, Any] | None = None
    matches_cardinality: bool = False
    """The published rule: one threshold, at which test rows get as many labels as training rows."""


CUTSET = {
    "rcnet": Method("rcnet", 0.005),
    "cnet": Method("cnet", 0.015),
    "brnb": Method("br", 0.015, {"base": "naive_bayes"}, matches_cardinality=True),
    "brtan": Method("br", 0.03, {"base": "tan"}, matches_cardinality=True),
    "ccnb": Method("cc", 0.03, {"base": "naive_bayes"}),
    "cctan": Method("cc", 0.03, {"base": "tan"}),
    "bcc": Method("bcc", 0.03),
}
CHAINS = {
    **{name: Method(name, 0.03) for name in ("br", "cc", "pcc", "ecc", "cdn", "mcc")},
    "m2cc": Method("m2cc", 0.02),
}


class Result(NamedTuple):
    scores: dict[str, float]
    slowest_fit: float


Results = dict[str, dict[str, Result]]
"""By data set, then by method."""


def cross_validate(client: Client, data: DataSet, method: Method) -> Result:
    scores, seconds = defaultdict(list), []
    for seen, unseen in data.splits():
        seconds.append(
            client.train("m", seen, method.algorithm, **method.params or {})["fit_seconds"]
        )
        if method.matches_cardinality:
            predicted = at_cardinality(client, seen, unseen)
        else:
            predicted = as_matrix(client.predict("m", unseen.values), unseen.n_labels)
        for name, metric in METRICS.items():
            scores[name].append(metric(unseen.labels, predicted))
    client.delete("m")
    return Result({name: float(np.mean(values)) for name, values in scores.items()}, max(seconds))


def at_cardinality(client: Client, seen: Examples, unseen: Examples) -> Bools:
    answers = client.predict("m", unseen.values, marginals=True, allow_empty=True)
    marginals = np.array([list(answer["marginals"].values()) for answer in answers])
    return marginals >= np.quantile(marginals, 1 - seen.labels.mean())


def run(folder: DataFolder, kind: str, names: list[str], methods: dict[str, Method]) -> Results:
    """Each method gets a fresh service, so that its worker's peak memory is its own."""
    sets = [folder.load(kind, name) for name in names]
    results: Results = {name: {} for name in names}
    costs = []
    for label, method in methods.items():
        with running_service() as client:
            for data in sets:
                results[data.name][label] = cross_validate(client, data, method)
                print(label, data.name, results[data.name][label], file=sys.stderr)
            megabytes = peak_megabytes(client.server.worker().pid)
        seconds, name = max((results[name][label].slowest_fit, name) for name in names)
        costs.append([label, f"{seconds:.2f} s ({name})", f"{megabytes:.0f} MB"])
    print_table(
        f"Cost of a fit on {kind}/", ["Method", "Slowest fit", "Worker's peak memory"], costs
    )
    return results


def compare(
    title: str, metric: str, results: Results, methods: dict[str, Method], folder: DataFolder
) -> None:
    published = folder.published()
    ours = np.array([[row[m].scores[metric] for m in methods] for row in results.values()])
    theirs = np.array([[published.get((m, metric, n), np.nan) for m in methods] for n in results])
    short = ours < theirs - [method.allowed_shortfall for method in methods.values()]

    def cell(mine: float, other: float, is_short: bool) -> str:
        text = f"{mine:.3f} (-)" if np.isnan(other) else f"{mine:.3f} ({other:.3f})"
        return f"**{text}**" if is_short else text

    rows = [
        [name, *map(cell, *row)] for name, *row in zip(results, ours, theirs, short, strict=True)
    ]
    ranks = [
        np.nanmean(rankdata(-t.round(3), axis=1, nan_policy="omit"), axis=0) for t in (ours, theirs)
    ]
    rows.append(["Average rank", *(f"{a:.1f} ({b:.1f})" for a, b in zip(*ranks, strict=True))])
    print_table(title, ["Ours (published)", *map(str.upper, methods)], rows)
    print(
        f"\n{short.sum()} of {np.isfinite(theirs).sum()} cells, in bold, fall short of the paper."
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--methods", nargs="+", choices=[*CUTSET, *CHAINS], default=[*CUTSET, *CHAINS]
    )
    options = parser.parse_args()
    folder, start = DataFolder(options.data, options.only), time.monotonic()
    cutset, chains = (
        {n: m for n, m in t.items() if n in options.methods} for t in (CUTSET, CHAINS)
    )
    print_platform()

    if cutset and (names := folder.names("binarized")):
        results = run(folder, "binarized", names, cutset)
        for metric in METRICS:
            compare(f"Cutset networks: {metric.replace('_', ' ')}", metric, results, cutset, folder)
        if "rcnet" in cutset:
            fair = run(folder, "raw", names, {"rcnet": CUTSET["rcnet"]})
            rows = [[n, *(f"{s:.3f}" for s in r["rcnet"].scores.values())] for n, r in fair.items()]
            header = ["Data set", "Jaccard", "Hamming", "Exact match"]
            print_table("RCNet with cuts from the training rows only", header, rows)
    names = [
        name for name in folder.names("raw") if ("m2cc", "exact_match", name) in folder.published()
    ]
    if chains and names:
        compare(
            "Chains: exact match", "exact_match", run(folder, "raw", names, chains), chains, folder
        )
    print(f"\nAll of this took {(time.monotonic() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
