"""A posterior that is known only through Gibbs samples, drawn for all rows at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from core.arrays import Floats, Ints, Signs
from core.posterior.bag import BagPosterior, tally
from core.posterior.base import (
    Factorization,
    Posterior,
    Ranking,
    Sets,
    SetTable,
    forcing,
    merge_known,
)

_BURN_IN_SHARE = 0.1


@dataclass
class GibbsPosterior(Posterior):
    logits: Annotated[Floats, "labels rows"]
    coupling: Annotated[Floats, "labels labels"]
    sweeps: int
    seed: int
    known: Annotated[Signs, "rows labels"] | None = None

    def __post_init__(self) -> None:
        self.n_labels, self.n_rows = self.logits.shape

    def score(self, sets: Sets) -> Floats:
        return self._bag.score(sets)

    def best(self, k: int) -> Ranking:
        return self._bag.best(k)

    def sample(self, count: int, seed: int) -> SetTable:
        return self._bag.table

    def given(self, known: Signs) -> "GibbsPosterior":
        """Known labels are held fixed in the sampler, so that no sample is wasted."""
        return replace(self, known=merge_known(self.known, known))

    def take(self, rows: Ints) -> "GibbsPosterior":
        known = None if self.known is None else self.known[rows]
        taken = replace(self, logits=self.logits[:, rows], known=known)
        if "_bag" in vars(self):
            taken._bag = self._bag.take(rows)
        return taken

    def log_mass(self) -> Floats:
        return self._bag.log_mass()

    def terms(self) -> list[Factorization | SetTable]:
        return self._bag.terms()

    def frequencies(self) -> SetTable:
        return self._bag.table

    @cached_property
    def _bag(self) -> BagPosterior:
        logits = self.logits if self.known is None else self.logits + forcing(self.known.T)
        state = (logits > 0).astype(np.float64)
        samples = np.empty((self.n_rows, self.sweeps, self.n_labels), bool)
        noise = np.random.default_rng(self.seed)
        for sweep in range(self.sweeps):
            hurdles = noise.logistic(size=(self.n_labels, 1)) - logits
            for value, weights, hurdle in zip(state, self.coupling, hurdles, strict=True):
                np.greater(weights.dot(state), hurdle, out=value)
            samples[:, sweep] = state.T
        kept = samples[:, int(self.sweeps * _BURN_IN_SHARE) :]
        # A row that only ever drew the empty set still needs an answer where that is barred.
        stuck = np.flatnonzero(~kept.any(axis=(1, 2)) & (logits.max(axis=0) > -np.inf))
        kept[stuck, 0, logits.argmax(axis=0)[stuck]] = True
        return BagPosterior(tally(kept))
