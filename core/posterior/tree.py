"""A forest over the labels: every query has an exact answer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints, Signs, log_sigmoid, to_signs
from core.posterior.base import (
    Factorization,
    Posterior,
    Ranking,
    Sets,
    SetTable,
    contradicts,
    forcing,
    logistic_noise,
    merge_known,
)
from core.posterior.forest import Forest, max_message, sum_message
from core.posterior.search import Completions, best_assignments


@dataclass
class TreePosterior(Posterior):
    forest: Forest
    unary: Annotated[Floats, "nodes rows"]
    offset: Annotated[Floats, "rows"]
    """The score of the empty set."""
    known: Annotated[Signs, "rows labels"] | None = None

    def __post_init__(self) -> None:
        self.n_labels, self.n_rows = self.unary.shape

    @classmethod
    def from_conditionals(cls, forest: Forest, logits: Floats) -> "TreePosterior":
        """The normalised tree in which each node has these log-odds while its parent is off."""
        unary = logits - forest.sent_to_parents(logits, np.arange(forest.n_roots, len(forest)))
        return cls(forest, unary, log_sigmoid(-logits).sum(axis=0))

    def score(self, sets: Sets) -> Floats:
        values = sets[..., self.forest.variables]
        pairs = (values & values[..., self.forest.parents]) @ self.forest.coupling
        scores: Floats = (values @ self.unary.T[..., None] + pairs)[..., 0] + self.offset[:, None]
        if self.known is not None:
            scores[contradicts(sets, self.known)] = -np.inf
        return scores

    def best(self, k: int) -> Ranking:
        if k == 1:
            values = self.forest.downward(self._advantages)
            scores = ((self.unary + self.forest.pulls(values)) * values).sum(axis=0) + self.offset
            return Ranking(values[self.forest.nodes].T[:, None], scores[:, None], scores.copy())
        ranking = best_assignments(self._complete, self.n_rows, self.n_labels, k)
        return Ranking(ranking.sets[..., self.forest.nodes], ranking.scores, ranking.bound)

    def sample(self, count: int, seed: int) -> SetTable:
        noisy = self.beliefs[..., None] - logistic_noise(self.n_labels, count, seed)[:, None]
        values = self.forest.downward(noisy.reshape(self.n_labels, -1)).reshape(noisy.shape)
        log_weights = np.repeat(self.log_mass()[:, None] - np.log(count), count, axis=1)
        return SetTable(values[self.forest.nodes].transpose(1, 2, 0), log_weights)

    def given(self, known: Signs) -> "TreePosterior":
        merged = merge_known(self.known, known)
        offset = np.where((merged * known < 0).any(axis=1), -np.inf, self.offset)
        return replace(self, offset=offset, known=merged)

    def take(self, rows: Ints) -> "TreePosterior":
        known = None if self.known is None else self.known[rows]
        return TreePosterior(self.forest, self.unary[:, rows], self.offset[rows], known)

    def log_mass(self) -> Floats:
        # Any possible set will do: its score exceeds its log-probability by the mass.
        if self.known is None:
            log_empty: Floats = log_sigmoid(-self.beliefs).sum(axis=0)
            return self.offset - log_empty
        witness = self.known > 0
        values = witness.T[self.forest.variables]
        margins = (self.beliefs + self.forest.pulls(values)) * to_signs(values)
        mass: Floats = self.score(witness[:, None])[:, 0] - log_sigmoid(margins).sum(axis=0)
        return mass

    def terms(self) -> list[Factorization | SetTable]:
        forest = self.forest

        def pull(node: int, values: Floats, rows: Ints) -> Floats:
            of_parent: Floats = forest.coupling[node] * values[forest.parents[node]]
            return of_parent

        return [Factorization(forest.variables, self.beliefs, pull, self.log_mass(), self.known)]

    def empty_score(self) -> Floats:
        return self.offset if self.known is None else super().empty_score()

    def marginals(self) -> Floats:
        return self.forest.marginals(self.beliefs)[self.forest.nodes].T

    @cached_property
    def beliefs(self) -> Annotated[Floats, "nodes rows"]:
        return self.forest.upward(self._forced_unary, sum_message)

    @cached_property
    def _advantages(self) -> Annotated[Floats, "nodes rows"]:
        return self.forest.upward(self._forced_unary, max_message)

    @property
    def _forced_unary(self) -> Floats:
        if self.known is None:
            return self.unary
        return self.unary + forcing(self.known.T[self.forest.variables])

    def _complete(self, rows: Ints, prefixes: Floats | None) -> Completions:
        advantages = self._advantages.take(rows, axis=1)
        values = self.forest.downward(advantages if prefixes is None else advantages + prefixes)
        pulls = self.forest.pulls(values)
        scores = ((self.unary.take(rows, axis=1) + pulls) * values).sum(axis=0) + self.offset[rows]
        # An advantage already counts the best that its subtree can do, so the bounds are tight.
        bounds = scores - np.abs(advantages + pulls)
        return Completions(values, scores, bounds, bounds)
