"""A chain in which the weight of an earlier label depends on the row, and on one more label."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from core.arrays import Bools, Floats, Ints
from core.posterior.base import Ranking
from core.posterior.chain import ChainPosterior, Rows


class Pairing(NamedTuple):
    """Additions to the coupling of each position with each earlier one."""

    by_row: Annotated[Floats, "positions positions rows"]
    partners: Annotated[Ints, "positions positions"]
    with_partner: Annotated[Floats, "positions positions"]
    """Added while the partner is on too."""


@dataclass(kw_only=True)
class PairedChainPosterior(ChainPosterior):
    pairing: Pairing

    def take(self, rows: Ints) -> Self:
        pairing = self.pairing._replace(by_row=self.pairing.by_row[..., rows])
        return replace(super().take(rows), pairing=pairing)

    def log_mass_where(self, labels: Ints, cases: Bools) -> None:
        return None

    def _best_of_one(self) -> Ranking | None:
        return None

    def _log_product_of_shared(self, on: Floats) -> Floats | None:
        return None

    def _pulls(self, values: Floats | Bools, rows: Rows) -> Floats:
        on = values.astype(bool)
        return np.stack([self._pull(position, on, rows) for position in range(self.n_labels)])

    def _walk(self, hurdles: Floats, rows: Rows) -> Bools:
        values = np.zeros(hurdles.shape, bool)
        for position, hurdle in enumerate(hurdles):
            values[position] = self._pull(position, values, rows) > hurdle
        return values

    def _pull(self, position: int, values: Floats | Bools, rows: Rows) -> Floats:
        on: Bools = values.astype(bool, copy=False)
        link, (by_row, partners, with_partner) = np.s_[position, :position], self.pairing
        earlier, weights = on[:position], by_row[link][:, rows]
        by_set = earlier.reshape(*weights.shape, values.shape[1] // weights.shape[1])
        pull: Floats = np.einsum("pr,prs->rs", weights, by_set).ravel()
        pull += self.coupling[link] @ earlier
        pull += with_partner[link] @ (earlier & on[partners[link]])
        return pull
