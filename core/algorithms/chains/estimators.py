"""The algorithms that are made of links."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from core.algorithms.chains.imputation import impute_by_chain
from core.algorithms.chains.learners import (
    LinkInputs,
    LinkLearner,
    LogisticLearner,
    NaiveBayesLearner,
    TanLearner,
)
from core.algorithms.chains.links import MOST_SAMPLES, Chains, DependencyNetwork, LinkTree
from core.algorithms.chains.logistic import Weights
from core.algorithms.chains.order_search import (
    BATCH_LINKS,
    ROUND_CELLS,
    OrderSearch,
    best_search,
    predecessors,
    search_order,
)
from core.algorithms.counts import MOST_PAIRED_TERMS, Counts, spanning_trees
from core.arrays import Floats, Ints
from core.estimator import Estimator, Fitted, parameter
from core.examples import Examples, Size
from core.features.binarizer import WIDE
from core.folds import splits
from core.memory import bits_memory, logistic_memory
from core.model import Model
from core.monitor import SILENT, Monitor
from core.parallel import in_parallel
from core.posterior.forest import ROOT
from core.query.rules import Rules
from core.state import State, flatten, restore

Base = Literal["logistic", "naive_bayes", "tan"]
Inference = Literal["greedy", "monte_carlo", "exact"]

_BASE = "The classifier in each link."
_INFERENCE = "How the best set is sought: label by label, by sampling, or by bounded search."


@dataclass(kw_only=True, eq=False)
class _Linked(Estimator):
    # Only a chain's posterior can answer for links that are not linear in the labels.
    _pairs_labels: ClassVar[bool] = False

    base: Base = parameter("logistic", _BASE)
    penalty: float | None = parameter(
        None,
        "The L2 penalty of a logistic link. By default 0.5, or 0.1 for rows that look like text.",
        ge=1e-6,
        le=1e6,
    )

    def _imputed(self, examples: Examples) -> Examples:
        """With a draw in each unknown cell, for the links that read that label."""
        return impute_by_chain(examples, self.seed)

    def _learner(self, examples: Examples) -> LinkLearner:
        if self.base == "logistic":
            return LogisticLearner(examples, self.penalty)
        if self.base == "tan":
            return TanLearner(examples, pairs_labels=self._pairs_labels)
        return NaiveBayesLearner(examples)

    def _memory(self, size: Size) -> int:
        if self.base == "logistic":
            learning = logistic_memory(size)
        else:
            bits, learning = bits_memory(size, MOST_PAIRED_TERMS if self.base == "tan" else WIDE)
            inputs = bits + size.labels
            learning += 3 * size.rows * inputs + 120 * inputs * size.labels
            learning += 200 * inputs**2 if self.base == "tan" else 0
        return learning + self._models_held * self._model_memory(size)

    def _model_memory(self, size: Size) -> int:
        """Of the weights as they are stored, and as predictions read them."""
        if self.base == "logistic":
            return 12 * (size.columns + size.labels) * size.labels + 16 * size.columns
        bits, _ = bits_memory(size, WIDE)
        return (64 if self.base == "tan" else 12) * (bits + size.labels) * size.labels


@dataclass(kw_only=True, eq=False)
class BinaryRelevance(_Linked):
    """An independent classifier for each label."""

    def _learn(self, examples: Examples, monitor: Monitor) -> LinkTree:
        return _link_tree(self._learner(examples), np.full(examples.n_labels, ROOT))


@dataclass(kw_only=True, eq=False)
class BayesianChain(_Linked):
    """A tree over the labels by mutual information; each reads the features and its parent."""

    base: Base = parameter("naive_bayes", _BASE)

    def _learn(self, examples: Examples, monitor: Monitor) -> LinkTree:
        examples = self._imputed(examples)
        counts = Counts.stack([Counts.of(examples.labels, examples.n_labels, examples.weights)])
        information = counts.plus_even(1e-3).mutual_information().round(8)
        (parent,) = spanning_trees(information, np.zeros((1, examples.n_labels), bool))
        return _link_tree(self._learner(examples), parent)


@dataclass(kw_only=True, eq=False)
class ConditionalDependencyNetwork(_Linked):
    """Each label reads the features and all other labels; answers come from Gibbs sampling."""

    sweeps: int = parameter(
        1000, "Gibbs sweeps; the first tenth is dropped.", ge=1, le=MOST_SAMPLES
    )

    def _learn(self, examples: Examples, monitor: Monitor) -> DependencyNetwork:
        learner = self._learner(self._imputed(examples))
        links = learner.links(learner.fit_all(~np.eye(examples.n_labels, dtype=bool)))
        return DependencyNetwork(links, int(self.sweeps), int(self.seed))


@dataclass(kw_only=True, eq=False)
class ClassifierChain(_Linked):
    """A chain in the order of the labels, which decides them greedily one by one."""

    _pairs_labels: ClassVar[bool] = True

    inference: Inference = parameter("greedy", _INFERENCE)
    samples: int = parameter(100, "Sets drawn by `monte_carlo` inference.", ge=1, le=MOST_SAMPLES)

    def _learn(self, examples: Examples, monitor: Monitor) -> Chains:
        learner, order = self._learner(self._imputed(examples)), np.arange(examples.n_labels)
        return self._chains(learner, [order], [learner.fit_all(predecessors(order))])

    def _chains(
        self,
        learner: LinkLearner,
        orders: list[Ints],
        weights: list[Weights],
        trace: Floats | None = None,
    ) -> Chains:
        samples = {"greedy": 0, "monte_carlo": int(self.samples), "exact": None}[self.inference]
        return Chains(learner.links(*weights), np.stack(orders), samples, int(self.seed), trace)


@dataclass(kw_only=True, eq=False)
class ProbabilisticChain(ClassifierChain):
    """A chain whose most probable set is found by bounded search, and usually proven."""

    inference: Inference = parameter("exact", _INFERENCE)


@dataclass(kw_only=True, eq=False)
class MCC(ClassifierChain):
    """A chain that answers with the best of its greedy set and many sampled ones."""

    inference: Inference = parameter("monte_carlo", _INFERENCE)


@dataclass(kw_only=True, eq=False)
class ChainEnsemble(ClassifierChain):
    """The even mixture of chains in random orders. Greedy chains answer by majority vote."""

    chains: int = parameter(10, "The number of chains.", ge=1, le=100)

    def _learn(self, examples: Examples, monitor: Monitor) -> Chains:
        learner, random = self._learner(self._imputed(examples)), np.random.default_rng(self.seed)
        orders = [random.permutation(examples.n_labels) for _ in range(self.chains)]
        monitor.progress(0, self.chains)
        weights = [learner.fit_all(predecessors(orders[0]))]
        for fitted in in_parallel(
            lambda o: learner.fit_all(predecessors(o), weights[0]), orders[1:]
        ):
            weights.append(fitted)
            monitor.progress(len(weights), self.chains)
        return self._chains(learner, orders, weights)

    def _model_memory(self, size: Size) -> int:
        return self.chains * super()._model_memory(size)


def _link_tree(learner: LinkLearner, parent: Ints) -> LinkTree:
    weights = learner.fit_all(parent[:, None] == np.arange(len(parent)))
    return LinkTree(learner.links(weights), parent)


# M2CC, whose restarts may run in one process or in several.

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
            validation = LinkInputs(learner, examples.take(split.test))
        else:
            validation = learner.own_rows
        return search_order(
            learner, validation, self.order_iterations, self.seed, restarts, monitor
        )

    def _finish(self, learner: LinkLearner, found: OrderSearch) -> Chains:
        start = None if self._holds_out(learner.examples) else found.weights
        weights = learner.fit_all(predecessors(found.order), start)
        return self._chains(learner, [found.order], [weights], found.trace)

    def _holds_out(self, examples: Examples) -> bool:
        return self.payoff == "held_out" and len(examples) >= _PAYOFF_FOLDS
