"""M2CC, whose restarts may run in one process or in several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from core.algorithms.chains.estimators import MCC
from core.algorithms.chains.learners import LinkInputs, LinkLearner
from core.algorithms.chains.order_search import (
    BATCH_LINKS,
    ROUND_CELLS,
    OrderSearch,
    best_search,
    predecessors,
    search_order,
)
from core.algorithms.chains.predictors import Chains
from core.estimator import Fitted
from core.examples import Examples, Size
from core.features.binarizer import WIDE
from core.folds import splits
from core.memory import bits_memory
from core.model import Model
from core.monitor import SILENT, Monitor
from core.parameters import parameter
from core.query.rules import Rules
from core.state import State, flatten, restore

_PAYOFF_FOLDS = 4


@dataclass(kw_only=True, eq=False)
class M2CC(MCC):
    """MCC with a search for a good order of the labels."""

    order_iterations: int = parameter(50, "The number of swaps proposed.", ge=0, le=1_000_000)
    payoff: Literal["training", "held_out"] = parameter(
        "training", "The rows whose summed P(y|x) judges an order: all, or a quarter set aside."
    )
    restarts: int = parameter(1, "Independent searches, of which the best is kept.", ge=1, le=256)

    def run_restart(
        self, examples: Examples, rules: Rules | None, number: int, monitor: Monitor = SILENT
    ) -> State:
        """One of the searches, numbered from 0, for `fit_best`."""
        learner = self._learner(self._imputed(self._prepare(examples, rules).encoded))
        return flatten(self._search(learner, range(number, number + 1), monitor))

    def fit_best(self, examples: Examples, rules: Rules | None, results: Sequence[State]) -> Model:
        """From the result of every restart, the model that `fit_examples` gives."""

        def fit(encoded: Examples) -> Fitted:
            shape = encoded.n_features, encoded.n_labels
            best = best_search(restore(OrderSearch, result, *shape) for result in results)
            chain = self._finish(self._learner(self._imputed(encoded)), best)
            return Fitted(chain, self._cross_validate(encoded))

        return self._build(examples, rules, fit)

    def _learn(self, examples: Examples, monitor: Monitor) -> Chains:
        learner = self._learner(self._imputed(examples))
        return self._finish(learner, self._search(learner, range(self.restarts), monitor))

    def _memory(self, size: Size) -> int:
        """A round keeps every link that it tries, with its likelihood for every row."""
        inputs, judging = size.columns + size.labels, 0
        if self.base != "logistic":
            # Only the search reads bits as a matrix of numbers.
            inputs = bits_memory(size, WIDE)[0] + size.labels
            judging = 12 * size.rows * inputs
        links = (size.labels + BATCH_LINKS) * (48 * size.rows + 40 * inputs)
        return super()._memory(size) + judging + links + 16 * ROUND_CELLS

    def _search(self, learner: LinkLearner, restarts: range, monitor: Monitor) -> OrderSearch:
        examples = learner.examples
        if self._holds_out(examples):
            split = splits(examples, _PAYOFF_FOLDS, self.seed)[0]
            learner = self._learner(examples.take(split.train))
            judged = LinkInputs(learner, examples.take(split.test))
        else:
            judged = learner.own_rows
        return search_order(learner, judged, self.order_iterations, self.seed, restarts, monitor)

    def _finish(self, learner: LinkLearner, found: OrderSearch) -> Chains:
        start = None if self._holds_out(learner.examples) else found.weights
        weights = learner.fit_all(predecessors(found.order), start)
        return self._chains(learner, [found.order], [weights], found.trace)

    def _holds_out(self, examples: Examples) -> bool:
        return self.payoff == "held_out" and len(examples) >= _PAYOFF_FOLDS
