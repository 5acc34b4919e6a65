"""Fits and batches beside scikit-learn's chain, on the first fold, with one thread each.

The peer is handed our scaled features for nothing, while our times include the scaling.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_expit
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain

from benchmarks.data import DataSet
from benchmarks.output import print_table
from benchmarks.speed.timing import Finding, Plan, in_turns, ratio, timed
from core import ALGORITHMS
from core.algorithms.chains.learners import LogisticLearner
from core.arrays import Floats

PEER = "scikit-learn's chain"


class Contest:
    def __init__(self, data: DataSet) -> None:
        seen, self.unseen = data.splits()[0]
        # The peer refuses a label that never varies.
        self.seen = replace(seen, targets=seen.labels[:, seen.labels.std(axis=0) > 0])
        learner = LogisticLearner(self.seen, penalty=None)
        self.penalty = learner.penalty
        self.mapped = learner.features.transform(self.seen.values)
        self.mapped_unseen = learner.features.transform(self.unseen.values)

    def ours(self, algorithm: str) -> Any:
        seen = self.seen
        return ALGORITHMS[algorithm]().fit(seen.values, seen.labels, categorical=seen.categorical)

    def theirs(self) -> ClassifierChain:
        chain = ClassifierChain(LogisticRegression(C=1 / self.penalty))
        return chain.fit(self.mapped, self.seen.labels)

    def loss_ratio(self) -> float:
        """Our penalised training loss over the peer's."""
        ours = self.ours("cc").model_.predictor.links.weights[0].astype(np.float64)
        theirs = np.zeros_like(ours)
        for column, link in zip(theirs.T, self.theirs().estimators_, strict=True):
            column[: link.coef_.size], column[-1] = link.coef_[0], link.intercept_[0]
        return self._loss(ours) / self._loss(theirs)

    def _loss(self, weights: Floats) -> float:
        labels, width = self.seen.labels, self.mapped.shape[1]
        logits = self.mapped @ weights[:width] + labels @ weights[width:-1] + weights[-1]
        fit = -log_expit(np.where(labels, logits, -logits)).sum()
        return float(fit + self.penalty * (weights[:-1] ** 2).sum() / 2)


def chain_fits(plan: Plan) -> Iterator[Finding]:
    rows, speedups, losses, searches = [], [], [], []
    for name in plan.folder.names("raw"):
        contest = Contest(plan.folder.load("raw", name))
        works = timed(contest.ours, "cc"), timed(contest.theirs), timed(contest.ours, "m2cc")
        ours, theirs, search = in_turns(plan.repeats, *works)
        speedups.append(theirs / ours)
        searches.append(search / ours)
        losses.append(contest.loss_ratio())
        rows.append(
            [name, *_milliseconds(ours, theirs), f"{losses[-1]:.5f}", *_milliseconds(search)]
        )
    print_table("Chain fits, ms", ["Data set", "`cc`", "Peer", "Loss ratio", "`m2cc`"], rows)
    yield ratio("Chain fit, geometric mean", PEER, gmean(speedups), "faster")
    yield ratio("Chain fit, worst set", PEER, min(speedups), "faster")
    yield Finding("Chain training loss, worst set", PEER, f"{max(losses):.5f} times")
    yield ratio("`m2cc` fit, worst set", "Our own chain fit", max(searches), "as long")


def cutset_fits(plan: Plan) -> Iterator[Finding]:
    times = {}
    for name in plan.folder.names("binarized"):
        contest = Contest(plan.folder.load("binarized", name))
        times[name] = in_turns(plan.repeats, timed(contest.ours, "rcnet"), timed(contest.theirs))
    rows = [[name, *_milliseconds(*pair)] for name, pair in times.items()]
    print_table("Fits on the binarized sets, ms", ["Data set", "`rcnet`", "Peer"], rows)
    speedup = gmean([theirs / ours for ours, theirs in times.values()])
    yield ratio("`rcnet` fit, geometric mean", PEER, speedup, "faster")


def batches(plan: Plan) -> Iterator[Finding]:
    algorithms, times = ("rcnet", "pcc"), {}
    for name in plan.folder.names("raw"):
        if name == "cal500":
            continue
        contest = Contest(plan.folder.load("raw", name))
        ours = [timed(contest.ours(a).predict, contest.unseen.values) for a in algorithms]
        theirs = timed(contest.theirs().predict, contest.mapped_unseen)
        times[name] = in_turns(3 * plan.repeats, *ours, theirs)
    rows = [[name, *_milliseconds(*row)] for name, row in times.items()]
    print_table("Predicting a test fold, ms", ["Data set", "`rcnet`", "`pcc`", "Peer"], rows)
    for index, algorithm in enumerate(algorithms):
        speedup = gmean([row[-1] / row[index] for row in times.values()])
        yield ratio(f"Batch in process, `{algorithm}`", f"{PEER}, greedy", speedup, "faster")


def _milliseconds(*seconds: float) -> list[str]:
    return [f"{1000 * value:.1f}" for value in seconds]
