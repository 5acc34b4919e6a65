"""Raw tables through the service, unchanged and with default settings, beside tuned peers."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from threadpoolctl import threadpool_limits

from benchmarks.chart import margins_chart
from benchmarks.data import arguments
from benchmarks.output import print_platform, print_table
from benchmarks.service import peak_megabytes, running_service
from benchmarks.svm_peer import COLUMNS, fit_and_predict, tags_of
from labelset import Client

METRICS = {"exact_match": "Exact match", "f1": "F1", "micro_f1": "Micro F1", "macro_f1": "Macro F1"}
ENGLISH = ("banking", "semeval", "reuters90", "goemotions", "netflix")


class Result(NamedTuple):
    scores: dict[str, float]
    seconds: float
    megabytes: float


def score(metric: str, truth: list[list[str]], predicted: list[list[str]]) -> float:
    binarizer = MultiLabelBinarizer().fit(truth + predicted)
    expected, given = binarizer.transform(truth), binarizer.transform(predicted)
    if metric == "exact_match":
        return accuracy_score(expected, given)
    if metric == "f1":
        return f1_score(expected, given, average="samples", zero_division=1)
    occurring = np.flatnonzero(expected.any(axis=0)) if metric == "macro_f1" else None
    return f1_score(expected, given, labels=occurring, average=metric.removesuffix("_f1"))


def run(train: Path, test: Path, encoder: str | None) -> Result:
    """The time is that of all the service's processes, from the upload to the stored model."""
    with running_service(cores=1, encoders=encoder or "") as service:
        server, client = service.server, Client(service.server.url)
        client.train([[0], [1]], labels=[["a"], []], name="warm-up", algorithm="br")
        processes = [psutil.Process(server.process.pid), *server.children()]
        start = _seconds(processes)
        client.train(train, name="m", label_columns="tags", encoder=encoder)
        seconds, megabytes = _seconds(processes) - start, peak_megabytes(server.worker().pid)
        truth, scores = tags_of(pd.read_csv(test, keep_default_na=False)), {}
        for metric in METRICS:
            answers = client.predict(test, model="m", objective=metric)["predictions"]
            scores[metric] = round(score(metric, truth, [a["labels"] for a in answers]), 4)
    return Result(scores, seconds, megabytes)


def _seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def best_peers(folder: Path, with_encoders: bool) -> pd.Series:
    peers = pd.read_csv(folder / "peers.csv")
    if not with_encoders:
        peers = peers[~peers["peer"].str.contains("minilm")]
    return peers.groupby(["dataset", "metric"])["value"].max()


def print_quality(results: dict[str, Result], peers: pd.Series) -> dict[str, dict[str, float]]:
    margins = {
        name: {METRICS[m]: ours - peers[name, m] for m, ours in result.scores.items()}
        for name, result in results.items()
    }
    rows = []
    for name, result in results.items():
        pairs = [(ours, peers[name, metric]) for metric, ours in result.scores.items()]
        cells = [(f"{ours:.4f} ({peer:.4f})", ours < peer) for ours, peer in pairs]
        rows.append([name, *(f"*{text}*" if is_below else text for text, is_below in cells)])
    print_table("Quality", ["Ours (best peer)", *METRICS.values()], rows)
    every = np.array([margin for own in margins.values() for margin in own.values()])
    print(
        f"\nLevel or above in {(every >= 0).sum()} of {len(every)} cells; by {every.mean():+.4f} "
        f"on average, and {every.min():+.4f} at worst."
    )
    return margins


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", help="such as Xenova/all-MiniLM-L6-v2, for the English tables")
    parser.add_argument("--chart", type=Path, help="draw the margins in this SVG file")
    parser.add_argument("--untimed", action="store_true", help="do not run the SVM script")
    options = parser.parse_args()
    folder, results, peer_seconds = options.data / "tables", {}, {}
    print_platform("scikit-learn")
    for name in options.only or (ENGLISH if options.encoder else COLUMNS):
        files = folder / f"{name}-train.csv.gz", folder / f"{name}-test.csv.gz"
        results[name] = run(*files, options.encoder)
        if not (options.untimed or options.encoder):
            with threadpool_limits(1):
                start = time.process_time()
                fit_and_predict(name, *files)
                peer_seconds[name] = time.process_time() - start
        print(name, results[name], peer_seconds.get(name), file=sys.stderr)

    margins = print_quality(results, best_peers(folder, bool(options.encoder)))
    if options.chart:
        options.chart.write_text(margins_chart(margins))
    rows = [
        [name, f"{seconds:.1f}", f"{peer_seconds.get(name, np.nan):.1f}", f"{megabytes:.0f}"]
        for name, (_, seconds, megabytes) in results.items()
    ]
    print_table("Cost of a fit", ["Table", "Our CPU s", "SVM script's", "Our peak MB"], rows)
    if peer_seconds:
        ratio = sum(own.seconds for own in results.values()) / sum(peer_seconds.values())
        print(f"\nTogether, {ratio:.2f} times the script's CPU.")


if __name__ == "__main__":
    main()
