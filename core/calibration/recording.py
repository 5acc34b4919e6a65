"""Making the held-out record: answer held-out rows under every objective, and see what was right.

Budgets count work, never time, so results are repeatable.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from core.arrays import Bools, Floats, Floats32, Ints, any_along, to_dense, to_sparse
from core.calibration.conditions import Conditions
from core.calibration.confidence import Calibration
from core.calibration.guarantees import OUT_OF_REACH, Acceptance, Coverage, Precision, worst_errors
from core.calibration.held_out import HeldOut
from core.calibration.thresholds import Thresholds
from core.duplicates import clusters, copy_ids, one_of_each
from core.examples import Examples
from core.metrics import Tally
from core.parallel import in_parallel
from core.posterior.base import Posterior
from core.predictor import Part
from core.query.answering import answer
from core.query.conditional import MOST_ENUMERATED, table_size
from core.query.rules import Rules
from core.query.types import ALL_OBJECTIVES, Objective, Query

_WORK = 1 << 26
_MOST_CHEAP_ROWS = 4_000
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 1 << 22, 256
_BINS = 100
_LEAST_MARGINAL = 0.01
# Calibration on fresh rows is a job of its own, so it may do more work than the end of a fit.
_FRESH_SCALE = 10


class Unseen(NamedTuple):
    """A fold's rows, which its fit did not see. Both functions take places in `rows`."""

    rows: Ints
    posteriors: Callable[[slice | Ints], list[Part]]
    """The parts number their rows among those places."""
    marginals: Callable[[slice | Ints], Annotated[Floats, "rows labels"]] | None = None
    """Cheap, calibrated estimates of the marginals, which let thresholds learn from more rows."""

    def only(self, is_counted: Annotated[Bools, "all rows"]) -> "Unseen":
        kept, marginals = np.flatnonzero(is_counted[self.rows]), self.marginals
        return Unseen(
            self.rows[kept],
            lambda places: self.posteriors(kept[places]),
            None if marginals is None else lambda places: marginals(kept[places]),
        )


class _Budget(NamedTuple):
    """Numbers of rows. Each step costs a row several times more than the one before."""

    estimates: int
    """For cheap estimates of the marginals."""
    searches: int
    """For the best set."""
    marginals: int
    """For the marginals, and the objectives that need no more."""
    decisions: int
    """For the best sets by F1 and Jaccard."""

    @classmethod
    def of(cls, probe: Posterior, examples: Examples, rules: Rules | None, scale: int) -> "_Budget":
        """`probe` is any of the posteriors, which shows whether marginals have a closed form."""
        n_labels = probe.n_labels
        per_set = n_labels * (1 + n_labels / 100)  # Long chains cost by the square.
        searches = _within(_WORK / (100 * per_set), 200, 20_000)
        marginals = sampled = _within(_WORK / (table_size(n_labels) * per_set), 30, 1_200)
        if n_labels <= MOST_ENUMERATED:
            marginals = sampled = _MOST_CHEAP_ROWS
        elif examples.known is not None or (rules is not None and not rules.is_simple):
            searches = min(searches, 2 * sampled)  # Both are summed over by sampling.
        elif probe.marginals() is not None:
            marginals = _within(_WORK / (4 * n_labels), sampled, _MOST_CHEAP_ROWS)
        counts = _WORK // n_labels, max(searches, marginals), marginals, sampled // 5
        return cls(*(scale * count for count in counts))

    def rows_for(self, objective: Objective) -> int:
        if objective == "exact_match":
            return self.searches
        return self.decisions if objective in ("f1", "jaccard") else self.marginals


class _Block(NamedTuple):
    rows: slice
    before: int
    """The rows of all earlier blocks."""


def _plan_blocks(
    unseen: Sequence[Unseen], n_labels: int, most_rows: int
) -> list[tuple[Unseen, list[_Block]]]:
    """Each of `unseen` with blocks of its rows, until enough are planned.

    A block takes every k-th row, so that the first few stand for all even if the file is sorted.
    """
    size = _within(_BLOCK_CELLS / (table_size(n_labels) * n_labels), 1, _MOST_BLOCK_ROWS)
    planned: list[tuple[Unseen, list[_Block]]] = [(source, []) for source in unseen]
    done = 0
    for source, own in planned:
        step = -(-len(source.rows) // size)
        for start in range(step):
            if done >= most_rows:
                break
            own.append(_Block(slice(start, None, step), done))
            done += len(range(start, len(source.rows), step))
    return planned


def _within(count: float, fewest: int, most: int) -> int:
    return min(max(int(count), fewest), most)


class _Outcomes(NamedTuple):
    """One objective's answers to some rows."""

    rows: Ints
    log_probabilities: Floats
    correct: Floats
    """1 or 0; where labels are unknown, the model's chance that the answer has them right too."""


class _Scored(NamedTuple):
    """One block of rows. Objectives and marginals are left out once their budget is spent."""

    rows: Ints
    best_sets: csr_array
    log_likelihoods: Floats | None
    marginals: Floats32 | None
    fold: int
    worst_errors: Floats | None
    likely_labels: tuple[csr_array, csr_array] | None
    """The marginals that `precision` may reach, and those of them that are known to be right."""
    outcomes: dict[Objective, _Outcomes]


@dataclass(frozen=True)
class _Scorer:
    examples: Examples
    """Labels beyond the first `n_labels` are ones that the model lacks."""
    n_labels: int
    weights: Annotated[Floats, "rows"]
    conditions: Conditions
    unseen: Sequence[Unseen]
    budget: _Budget
    fresh: bool

    def thresholds(self) -> Thresholds:
        has_estimates = all(source.marginals is not None for source in self.unseen)
        most = self.budget.estimates if has_estimates else 2 * self.budget.marginals

        def blocks() -> Iterator[tuple[Floats, Bools, Floats]]:
            for source, planned in _plan_blocks(self.unseen, self.n_labels, most):
                for rows, marginals in chain(*(self._marginals(source, v) for v in planned)):
                    truth, known, _ = self._truth(rows)
                    yield marginals, truth, known * self.weights[rows, None]

        return Thresholds.fit(blocks(), self.n_labels, calibrated=has_estimates)

    def score(self, thresholds: Thresholds) -> list[_Scored]:
        queries = [Query(objective=o, thresholds=thresholds.of(o)) for o in ALL_OBJECTIVES]

        def score_fold(fold: int) -> list[_Scored]:
            source, planned = tasks[fold]
            found, unlearned = [], self._unlearned(source)
            for block in planned:
                asked = [q for q in queries if block.before < self.budget.rows_for(q.objective)]
                parts = _posteriors(source, block)
                found += [self._score(*part, asked, fold, unlearned) for part in parts]
            return found

        tasks = _plan_blocks(self.unseen, self.n_labels, self.budget.searches)
        return list(chain.from_iterable(in_parallel(score_fold, range(len(tasks)))))

    def _marginals(self, source: Unseen, block: _Block) -> Iterator[tuple[Ints, Floats]]:
        if source.marginals is not None:
            yield source.rows[block.rows], source.marginals(block.rows)
        else:
            for rows, posterior in _posteriors(source, block):
                yield rows, self.conditions.apply(posterior).marginals[0]

    def _unlearned(self, source: Unseen) -> Annotated[Bools, "labels"]:
        """Labels that the fit has only because its held-out rows do. A hit would be a leak."""
        labels = self.examples.sparse_labels
        held_out = labels[source.rows].sum(axis=0)
        is_unlearned: Bools = (held_out > 0) & (held_out == labels.sum(axis=0)) & (not self.fresh)
        return is_unlearned[: self.n_labels]

    def _score(
        self, rows: Ints, posterior: Posterior, queries: list[Query], fold: int, unlearned: Bools
    ) -> _Scored:
        truth, known, is_reachable = self._truth(rows)
        missed = truth & unlearned
        conditional = self.conditions.apply(posterior)
        likelihoods = self.conditions.log_likelihood(posterior, truth, known)
        answers = {query.objective: answer(conditional, query, False) for query in queries}
        outcomes = {}
        for objective, given in answers.items():
            wrong = (given.sets != truth) & known | missed
            correct = (~any_along(wrong) & is_reachable).astype(np.float64)
            if likelihoods is not None:
                # P(answer | known labels) = P(answer) / P(known labels), where the two agree.
                partial = (correct > 0) & any_along(~known) & (likelihoods > -np.inf)
                correct[partial] = np.exp(given.log_probability[partial] - likelihoods[partial])
            outcomes[objective] = _Outcomes(rows, given.log_probability, np.minimum(correct, 1))
        if likelihoods is not None:
            likelihoods[~is_reachable] = -np.inf

        kept = errors = likely = None
        if "hamming" in answers:
            marginals, _ = conditional.marginals
            chances = marginals * (marginals >= _LEAST_MARGINAL)
            likely = csr_array(chances), csr_array(chances * (truth & ~missed))
            marginals = marginals * ~unlearned
            errors = np.where(is_reachable, worst_errors(marginals, truth, known), OUT_OF_REACH)
            kept = marginals.astype(np.float32)  # They are held until every block is scored.
        best_sets = to_sparse(answers["exact_match"].sets & ~missed)
        return _Scored(rows, best_sets, likelihoods, kept, fold, errors, likely, outcomes)

    def _truth(self, rows: Ints) -> tuple[Bools, Bools, Annotated[Bools, "rows"]]:
        """The model's labels, which of them are known, and the rows that have no other."""
        truth, known = to_dense(self.examples.sparse_labels[rows]) > 0, self.examples.known
        own = truth[:, : self.n_labels]
        known = np.ones(own.shape, bool) if known is None else known[rows, : self.n_labels]
        return own, known, ~any_along(truth[:, self.n_labels :])


def _posteriors(source: Unseen, block: _Block) -> list[tuple[Ints, Posterior]]:
    rows = source.rows[block.rows]
    return [(rows[part.rows], part.posterior) for part in source.posteriors(block.rows)]


def record(
    examples: Examples,
    unseen: Sequence[Unseen],
    conditions: Conditions,
    unfamiliar: Callable[[Ints], Bools],
    thresholds: Thresholds | None = None,
    fresh: bool = False,
) -> HeldOut | None:
    """None if no held-out row is labelled. Thresholds are fitted unless they are given.

    `unfamiliar` tells which of some rows the served model would withhold.
    """
    known = np.ones((len(examples), 1), bool) if examples.known is None else examples.known
    is_counted = any_along(known)  # Every score and guarantee rests on these rows alone.
    is_counted &= True if examples.fair is None else examples.fair
    unseen = [own for source in unseen if len((own := source.only(is_counted)).rows)]
    if not unseen:
        return None
    ((_, probe),) = unseen[0].posteriors(slice(1))
    budget = _Budget.of(probe, examples, conditions.rules, _FRESH_SCALE if fresh else 1)
    # A mean of 1, so that the weights' unit does not change the strength of the prior.
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    weights = weights / weights.mean()
    scorer = _Scorer(examples, probe.n_labels, weights, conditions, unseen, budget, fresh)
    thresholds = thresholds or scorer.thresholds()
    scored = scorer.score(thresholds)

    best, tally = _outcomes(scored, "exact_match"), Tally(examples.sparse_labels, examples.known)
    for rows, best_sets, likelihoods, marginals, fold, *_ in scored:
        tally.add(rows, best_sets.toarray() > 0, likelihoods, marginals, fold)
    is_withheld, is_partial = np.zeros(len(examples), bool), any_along(~known)
    is_withheld[best.rows] = unfamiliar(best.rows)
    units = _Units(clusters(examples), is_withheld, is_partial)
    acceptances = _acceptances(scored, weights, units)
    calibration = acceptances[0].calibration
    given = vstack([own.best_sets for own in scored]).astype(np.float64).sum(axis=0)
    return HeldOut(
        tally.scores(examples.weights),
        tally.counts().first(probe.n_labels),
        calibration,
        *_bins(calibration, best),
        acceptances,
        _coverage(scored, units),
        thresholds,
        given / len(best.rows),
        fresh,
        _precision(scored, units),
        distinct_rows=len(np.unique(copy_ids(examples)[best.rows])),
        partly_known=float(is_partial[best.rows].mean()),
        hamming_without_labels=tally.hamming_without_labels(weights),
    )


class _Units(NamedTuple):
    """What the guarantees must know of each row. They count one row of each cluster."""

    clusters: Ints
    is_withheld: Bools
    is_partial: Bools

    def served(self, rows: Ints) -> tuple[Ints, int]:
        """The places of independent rows that are not withheld, and how many more are."""
        places = one_of_each(self.clusters[rows])
        is_withheld = self.is_withheld[rows[places]]
        return places[~is_withheld], int(is_withheld.sum())


def _acceptances(scored: list[_Scored], weights: Floats, units: _Units) -> tuple[Acceptance, ...]:
    """`exact_match` comes first. It has the most rows, so the others' calibrations lean on it.

    A row with an unknown label counts as wrong. Leaving it out would assume that such rows are
    like the rest, and they seldom are.
    """
    found: list[Acceptance] = []
    for objective in ALL_OBJECTIVES:
        rows, logs, correct = _outcomes(scored, objective)
        prior = found[0].calibration if found else None
        calibration = Calibration.fit(logs, correct, weights[rows], prior)
        (kept, withheld), is_right = units.served(rows), (correct > 0) & ~units.is_partial[rows]
        found.append(Acceptance.of(objective, calibration, logs[kept], is_right[kept], withheld))
    return tuple(found)


def _coverage(scored: list[_Scored], units: _Units) -> Coverage:
    """Unfamiliar rows count, as they too get sure and possible labels."""
    found = [(own.rows, own.worst_errors) for own in scored if own.worst_errors is not None]
    rows, errors = map(np.concatenate, zip(*found, strict=True))
    return Coverage(np.sort(errors[one_of_each(units.clusters[rows])]))


def _precision(scored: list[_Scored], units: _Units) -> Precision:
    found = [(own.rows, *own.likely_labels) for own in scored if own.likely_labels is not None]
    rows, likely, right = zip(*found, strict=True)
    kept, withheld = units.served(np.concatenate(rows))
    likely_cells, right_cells = (csr_array(vstack(p, format="csr"))[kept] for p in (likely, right))
    return Precision.of(likely_cells, right_cells, len(kept) + withheld)


def _outcomes(scored: list[_Scored], objective: Objective) -> _Outcomes:
    found = (own.outcomes[objective] for own in scored if objective in own.outcomes)
    return _Outcomes(*map(np.concatenate, zip(*found, strict=True)))


def _bins(calibration: Calibration, outcomes: _Outcomes) -> tuple[Ints, Floats, Floats, Ints]:
    confidence = calibration(outcomes.log_probabilities)
    bins = np.array_split(confidence.argsort(kind="stable"), min(_BINS, len(confidence)))
    right_so_far = np.cumsum([outcomes.correct[rows].sum() for rows in bins]).round()
    return (
        np.array([len(rows) for rows in bins]),
        np.array([confidence[rows].mean() for rows in bins]),
        np.array([confidence[rows[0]] for rows in bins]),
        np.diff(right_so_far, prepend=0).astype(np.int64),
    )
