"""A tree whose labels are linked through features, some of them missing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints, Signs, blocks, to_signs
from core.posterior.base import Factorization, Posterior, Ranking, Sets, SetTable, contradicts
from core.posterior.sets import rank_candidates
from core.posterior.tree import TreePosterior

_CANDIDATES_PER_SET = 2
_EXTRA_CANDIDATES = 8


@dataclass
class HiddenTreePosterior(Posterior):
    """Sums and samples stay exact, but the best set needs a search that may prove nothing."""

    tree: TreePosterior
    """Over the labels, then the features between them."""
    n_labels: int

    def __post_init__(self) -> None:
        self.n_rows = self.tree.n_rows

    def score(self, sets: Sets) -> Floats:
        count = sets.shape[1]
        signs = np.broadcast_to(to_signs(sets), (self.n_rows, count, self.n_labels))
        flat_signs, rows = signs.reshape(-1, self.n_labels), np.arange(self.n_rows).repeat(count)
        masses = [
            self.tree.take(rows[block]).given(self._padded(flat_signs[block])).log_mass()
            for block in blocks(len(rows), self.tree.n_labels)
        ]
        scores = np.concatenate(masses).reshape(self.n_rows, count)
        scores[contradicts(sets, self._known[:, : self.n_labels])] = -np.inf
        return scores

    def best(self, k: int) -> Ranking:
        joint = self.tree.best(_CANDIDATES_PER_SET * k + _EXTRA_CANDIDATES)
        # Each set sums over at most 2^hidden assignments, none of them better than the bound.
        hidden = (self._known[:, self.n_labels :] == 0).sum(axis=1)
        bound = joint.bound + hidden * np.log(2)
        return rank_candidates(self, joint.sets[..., : self.n_labels], k, bound)

    def sample(self, count: int, seed: int) -> SetTable:
        joint = self.tree.sample(count, seed)
        return SetTable(joint.sets[..., : self.n_labels], joint.scores)

    def given(self, known: Signs) -> "HiddenTreePosterior":
        return HiddenTreePosterior(self.tree.given(self._padded(known)), self.n_labels)

    def take(self, rows: Ints) -> "HiddenTreePosterior":
        return HiddenTreePosterior(self.tree.take(rows), self.n_labels)

    def log_mass(self) -> Floats:
        return self.tree.log_mass()

    def terms(self) -> list[Factorization | SetTable]:
        return self.tree.terms()

    def marginals(self) -> Floats:
        return self.tree.marginals()[:, : self.n_labels]

    @property
    def _known(self) -> Annotated[Signs, "rows variables"]:
        known = self.tree.known
        return np.zeros((self.n_rows, self.tree.n_labels), np.int8) if known is None else known

    def _padded(self, known: Signs) -> Signs:
        return np.pad(known, ((0, 0), (0, self.tree.n_labels - self.n_labels)))
