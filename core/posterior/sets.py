"""Operations on lists of label sets, for all rows at once."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from core.arrays import Bools, Floats, Ints, Signs, log_difference, log_sum_exp
from core.posterior.base import Posterior, Ranking, Sets, SetTable

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ROUNDING = 1e-9


def set_keys(sets: Bools) -> NDArray[np.uint64]:
    """One word for each set along the last axis: the set itself up to 64 labels, then a hash."""
    packed = np.packbits(sets, axis=-1)
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    words = padded.view(np.uint64)
    keys = words[..., 0]
    for index in range(1, words.shape[-1]):
        for _ in range(2):
            keys = (keys ^ (keys >> np.uint64(29))) * _MIXER
        keys = keys ^ words[..., index]
    return keys


def pick(sets: Sets, positions: Annotated[Ints, "rows picks"]) -> Sets:
    if len(sets) == 1:
        shared: Sets = sets[0].take(positions, axis=0)
        return shared
    return sets[np.arange(len(sets))[:, None], positions]


def first_occurrences(table: SetTable) -> Annotated[Bools, "rows sets"]:
    """Marks one copy of each set, and never padding in place of a real copy."""
    keys = np.broadcast_to(set_keys(table.sets), table.scores.shape)
    rows, order = np.arange(len(keys))[:, None], np.lexsort((-table.scores, keys))
    in_order = keys[rows, order]
    first = np.ones(keys.shape, bool)
    first[rows, order[:, 1:]] = in_order[:, 1:] != in_order[:, :-1]
    return first


def rank(table: SetTable, k: int, bound: Annotated[Floats, "rows"] | float = -np.inf) -> Ranking:
    """The k best of distinct sets. `bound` is the highest score of a set outside the table."""
    rows, size = np.arange(len(table.scores))[:, None], table.scores.shape[1]
    if k == 1:
        order = table.scores.argmax(axis=1, keepdims=True)
    else:
        order = np.argsort(-table.scores, axis=1, kind="stable")[:, np.arange(k) % size]
    scores = table.scores[rows, order]
    scores[:, size:] = -np.inf
    return Ranking(pick(table.sets, order), scores, np.maximum(scores[:, -1], bound))


def rank_candidates(posterior: Posterior, sets: Sets, k: int, bound: Floats) -> Ranking:
    """The k best of sets that may repeat. No other set beats `bound`, or the mass that is left."""
    table = SetTable(sets, posterior.score(sets))
    table = without(table, ~first_occurrences(table))
    mass = posterior.log_mass()
    if mass is not None:
        bound = np.minimum(bound, mass_left(mass, table))
    return rank(table, k, bound)


def mass_left(mass: Annotated[Floats, "rows"], table: SetTable) -> Floats:
    """At least the total score of the sets outside the table."""
    return log_difference(mass + _ROUNDING, log_sum_exp(table.scores))


def without(table: SetTable, unwanted: Annotated[Bools, "rows sets"]) -> SetTable:
    return SetTable(table.sets, np.where(unwanted, -np.inf, table.scores))


def join(tables: list[SetTable]) -> SetTable:
    sets = [np.broadcast_to(t.sets, (*t.scores.shape, t.sets.shape[-1])) for t in tables]
    return SetTable(
        np.concatenate(sets, axis=1), np.concatenate([t.scores for t in tables], axis=1)
    )


def completions(known: Annotated[Signs, "rows labels"]) -> tuple[Sets, Bools]:
    """Every set that agrees with each row's known labels, and which of them are padding."""
    free = known == 0
    counts = free.sum(axis=1)
    codes = np.arange(1 << int(counts.max()))
    bits = (codes[:, None] >> np.maximum(free.cumsum(axis=1) - 1, 0)[:, None]) & 1
    return np.where(free[:, None], bits > 0, known[:, None] > 0), codes >= (1 << counts)[:, None]
