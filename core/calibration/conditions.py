"""What turns a model's posteriors into distributions over the sets that it may answer with."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from core.arrays import Bools, Floats, Ints, Signs, any_along, to_signs
from core.errors import CoreError, ImpossibleQueryError
from core.posterior.base import Posterior
from core.predictor import Part
from core.query.conditional import MOST_ENUMERATED, Conditional
from core.query.rules import Rules


class Conditions(NamedTuple):
    allow_empty: bool
    rules: Rules | None
    seed: int

    def apply(
        self, posterior: Posterior, known: Signs | None = None, top_k: int = 1
    ) -> Conditional:
        return Conditional(posterior, known, self.allow_empty, self.seed, top_k, rules=self.rules)

    def log_likelihood(
        self, posterior: Posterior, truth: Annotated[Bools, "rows labels"], known: Bools | None
    ) -> Annotated[Floats, "rows"] | None:
        """ln P(each row's known labels); None for a posterior known only through samples."""
        if posterior.frequencies() is not None:
            return None
        whole = self.apply(posterior)
        result = whole.log_probability(truth)
        if known is None or known.all():
            return result
        signs = to_signs(truth) * known
        rows = np.flatnonzero(~known.all(axis=1) & self._can_hold(truth))
        for (some, part), given in by_knowledge(Part(rows, posterior.take(rows)), signs):
            mass = self.apply(part, given).normaliser.log_mass
            result[some] = np.minimum(mass - whole.normaliser.log_mass[some], 0)
        return result

    def _can_hold(self, on: Bools) -> Bools | bool:
        """Whether these labels break no rule that further labels could not mend."""
        return self.rules is None or replace(self.rules, min_labels=0).allows(on)


def by_knowledge(part: Part, known: Signs | None) -> Iterator[tuple[Part, Signs | None]]:
    """Group rows by the method that suits them, so that a row's batch cannot change its answer."""
    if known is None:
        yield part, None
        return
    known = known[part.rows]
    informed, few_open = any_along(known != 0), (known == 0).sum(axis=1) <= MOST_ENUMERATED
    for group in (~informed, informed & few_open, informed & ~few_open):
        members: Ints = np.flatnonzero(group)
        if len(members):
            chosen = Part(part.rows[members], part.posterior.take(members))
            yield chosen, known[members] if informed[members[0]] else None


def check_known(known: Signs, shape: tuple[int, int], conditions: Conditions) -> None:
    if known.shape != shape or known.dtype != np.int8 or not np.isin(known, (-1, 0, 1)).all():
        raise CoreError("known must be an int8 matrix of rows by labels that holds -1, 0 and 1.")
    allow_empty, rules, _ = conditions
    if rules is not None:
        (rules if allow_empty else rules.without_empty()).witnesses(known)
    elif not allow_empty and (all_rejected := (known < 0).all(axis=1)).any():
        raise ImpossibleQueryError(int(all_rejected.argmax()))
