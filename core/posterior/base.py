"""The one abstraction: for each row of a batch, a distribution over label sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs, any_along

Sets = Annotated[Bools, "rows sets labels"]
"""Label sets for each row. A first axis of length one stands for every row."""


class SetTable(NamedTuple):
    """Weighted sets. A score of -inf marks padding."""

    sets: Sets
    scores: Annotated[Floats, "rows sets"]


class Ranking(NamedTuple):
    """Distinct sets, best first. A score of -inf marks padding."""

    sets: Sets
    scores: Annotated[Floats, "rows sets"]
    bound: Annotated[Floats, "rows"]
    """No set that is left out scores higher."""

    @property
    def proven(self) -> Annotated[Bools, "rows"]:
        return self.scores[:, -1] >= self.bound

    def overwrite(self, rows: Ints, better: "Ranking") -> None:
        for column, values in zip(self, better, strict=True):
            column[rows] = values


class Factorization(NamedTuple):
    """Binary variables that are decided in order, each given those before it.

    score(z) = offset + sum over positions t of log sigmoid(+-(logits[t] + pull(t, z))), with the
    sign of z[t]. Variables past the labels are hidden: a set's score sums over them.
    """

    order: Annotated[Ints, "positions"]
    logits: Annotated[Floats, "positions rows"]
    pull: Callable[[int, Annotated[Floats, "positions items"], Annotated[Ints, "items"]], Floats]
    """From a position, the 0/1 values before it, and the row of each item."""
    offset: Annotated[Floats, "rows"]
    known: Annotated[Signs, "rows variables"] | None
    """Assignments that contradict this are struck out."""


class Posterior(ABC):
    """Gives each set a score: its log-probability, up to a constant for each row.

    Leaving the constant in is what lets posteriors compose. A generative model's score is
    log P(x, y), so its mixtures weigh themselves, and `given` only has to strike sets out.
    """

    n_rows: int
    n_labels: int

    @abstractmethod
    def score(self, sets: Sets) -> Annotated[Floats, "rows sets"]: ...

    @abstractmethod
    def best(self, k: int) -> Ranking:
        """The k best sets that bounded work finds."""

    @abstractmethod
    def sample(self, count: int, seed: int) -> SetTable:
        """About `count` sets, weighted so that sums over them estimate sums over all sets."""

    @abstractmethod
    def given(self, known: Annotated[Signs, "rows labels"]) -> "Posterior":
        """Strike out the sets that contradict `known`."""

    @abstractmethod
    def take(self, rows: Ints) -> "Posterior": ...

    @abstractmethod
    def log_mass(self) -> Annotated[Floats, "rows"] | None:
        """The log of the sum of exp(score) over all sets; None if it has no closed form."""

    @abstractmethod
    def terms(self) -> list[Factorization | SetTable]:
        """Parts whose exp(score) add up to this posterior's. Rules search and sample each."""

    def empty_score(self) -> Annotated[Floats, "rows"]:
        return self.score(np.zeros((1, 1, self.n_labels), bool))[:, 0]

    def marginals(self) -> Annotated[Floats, "rows labels"] | None:
        """Each label's probability; None if they have no closed form."""
        return None

    def log_mass_where(
        self, labels: Ints, cases: Annotated[Bools, "cases chosen"]
    ) -> Annotated[Floats, "rows"] | None:
        """Of the sets whose values on some ascending labels are one of the distinct cases.

        None if it has no quick closed form.
        """
        return None

    def guesses(self) -> SetTable | None:
        """Scored sets to answer from, for a method that is defined by a shortcut, not by `best`."""
        return None

    def frequencies(self) -> SetTable | None:
        """The samples behind the scores, for a posterior that is known only through samples."""
        return None


class Narrowable(Posterior):
    """A posterior over very many labels, of which few are likely in any one row."""

    @abstractmethod
    def shortlist(self) -> Annotated[Bools, "rows labels"]: ...

    @abstractmethod
    def among(self, row: int, labels: Ints) -> Posterior:
        """One row's scores while only `labels`, which hold its shortlist, may be on."""

    @abstractmethod
    def log_mass(self) -> Annotated[Floats, "rows"]: ...

    @abstractmethod
    def marginals(self) -> Annotated[Floats, "rows labels"]: ...


@lru_cache(maxsize=64)
def logistic_noise(variables: int, count: int, seed: int) -> Annotated[Floats, "variables count"]:
    """A variable is sampled on when its logit exceeds its noise.

    Every row is given the same noise, so that its answer does not depend on its batch.
    """
    noise = np.random.default_rng(seed).logistic(size=(variables, count))
    noise.flags.writeable = False
    return noise


def contradicts(sets: Sets, known: Annotated[Signs, "rows labels"]) -> Bools:
    return any_along(np.where(sets, known[:, None] < 0, known[:, None] > 0))


def merge_known(old: Signs | None, new: Signs) -> Signs:
    return new if old is None else np.where(old == 0, new, old)


def forcing(known: Signs) -> Floats:
    """What to add to a logit so that its variable takes its known value."""
    return np.array([0.0, np.inf, -np.inf])[known]
