"""Which label sets are possible: implications, exclusive groups, and least and most labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Bools, Ints, Signs, any_along, to_sparse
from core.errors import CoreError, ImpossibleQueryError
from core.examples import Examples
from core.state import Stored, require

_MOST_STEPS = 2_000_000
_SOLVER_NODES, _SOLVER_SECONDS = 1_000, 5
_INFEASIBLE = 2


@dataclass(frozen=True)
class Rules(Stored, kind="rules"):
    """Labels are given by number. A hierarchy is a list of implications."""

    n_labels: int
    implies: tuple[tuple[int, ...], ...] = ()
    """Pairs: a set with the first label has the second."""
    exclusive: tuple[tuple[int, ...], ...] = ()
    """Groups of distinct labels, of which a set has at most one."""
    min_labels: int = 0
    max_labels: int | None = None

    def allows(self, sets: Annotated[Bools | csr_array, "... labels"]) -> Annotated[Bools, "..."]:
        members = to_sparse(sets.reshape((-1, self.n_labels))).astype(np.int32)
        sizes = members.sum(axis=1)
        allowed: Bools = (self.min_labels <= sizes) & (sizes <= self.most)
        if self.implies:
            allowed &= np.diff((members @ self._implied).indptr) == sizes
        if self.exclusive:
            allowed &= (members @ self._groups > 1).sum(axis=1) == 0
        return allowed.reshape(sets.shape[:-1])

    def closure(self, labels: Annotated[Bools | csr_array, "rows labels"]) -> Any:
        """The labels with all that they imply. Dense stays dense, and sparse stays sparse."""
        closed = to_sparse(labels).astype(np.int32) @ self._implied > 0
        return closed.toarray() if isinstance(labels, np.ndarray) else closed.sorted_indices()

    def excluded_by(self, off: Annotated[Bools, "rows labels"]) -> Annotated[Bools, "rows labels"]:
        """The labels that are off, and those that imply one of them."""
        excluded: Bools = (to_sparse(off) @ self._implied.T).toarray() > 0
        return excluded

    def complete(self, examples: Examples) -> Examples:
        """Rows gain their implied labels. A label that implies one known to be off is off too."""
        if not self.implies:
            return examples
        targets, known = self.closure(examples.targets), examples.known
        if known is not None:
            on = self.closure(examples.labels)
            known = on | self.excluded_by(known & ~on)
        return replace(examples, targets=targets, known=None if np.all(known) else known)

    def without_empty(self) -> "Rules":
        return self if self.min_labels else self._without_empty

    def witnesses(self, known: Annotated[Signs, "rows labels"]) -> Annotated[Bools, "rows labels"]:
        """An allowed set that agrees with each row's known labels, or ImpossibleQueryError."""
        sets: Bools = self.closure(known > 0)
        for row in np.flatnonzero(sets.sum(axis=1) < self.min_labels):
            on = self.grow(known[row], np.flatnonzero(known[row] == 0), 0)
            if len(on) < self.min_labels and not (on := self._solve(known[row])):
                break
            sets[row, on] = True
        if (impossible := ~self.allows(sets) | any_along(sets & (known < 0))).any():
            raise ImpossibleQueryError(int(impossible.argmax()))
        return sets

    def grow(self, known: Annotated[Signs, "labels"], ranked: Ints, wanted: int) -> list[int]:
        """The confirmed labels, and those of the first `wanted` in `ranked` that the rules let in.

        A label brings those that it implies. Later labels are tried only to reach `min_labels`,
        which may fail.
        """
        confirmed = np.flatnonzero(known > 0).tolist()
        on = set(chain.from_iterable(self.consequences[label] for label in confirmed))
        taken = {group for label in on for group in self.memberships[label]}
        for place, label in enumerate(ranked):
            if len(on) >= (self.most if place < wanted else self.min_labels):
                break
            new = [other for other in self.consequences[label] if other not in on]
            groups = [group for other in new for group in self.memberships[other]]
            has_rival = len(set(groups) - taken) < len(groups)
            if len(on) + len(new) <= self.most and not has_rival and (known[new] >= 0).all():
                on.update(new)
                taken.update(groups)
        return list(on)

    def among(self, labels: Ints) -> "Rules":
        """The rules for some labels, numbered afresh, that imply no others."""
        places = {label: place for place, label in enumerate(labels.tolist())}
        implies = [(places[a], places[b]) for a in places for b in self.consequences[a][1:]]
        groups: dict[int, list[int]] = {}
        for label, place in places.items():
            for group in self.memberships[label]:
                groups.setdefault(group, []).append(place)
        exclusive = tuple(tuple(group) for group in groups.values() if len(group) > 1)
        return Rules(len(places), tuple(implies), exclusive, self.min_labels, self.max_labels)

    @cached_property
    def touched(self) -> Ints:
        """The labels that an implication or a group names, in ascending order."""
        return np.unique(np.fromiter(chain(*self.implies, *self.exclusive), np.int64))

    @property
    def bounds_size(self) -> bool:
        """Beyond barring the empty set."""
        return self.min_labels > 1 or self.most < self.n_labels

    @property
    def is_simple(self) -> bool:
        """Whether the rules bar no set but, at most, the empty one."""
        return not (self.implies or self.exclusive or self.bounds_size)

    @property
    def most(self) -> int:
        return self.n_labels if self.max_labels is None else min(self.max_labels, self.n_labels)

    @cached_property
    def consequences(self) -> list[list[int]]:
        """For each label: itself first, then all that it implies, directly or not."""
        parents: list[list[int]] = [[] for _ in range(self.n_labels)]
        for child, parent in self.implies:
            parents[child].append(parent)
        found, steps = [[label] for label in range(self.n_labels)], 0
        for reached in found:
            seen = set(reached)
            for label in reached:
                reached.extend(new := set(parents[label]) - seen)
                seen |= new
                steps += len(parents[label])
            if steps > _MOST_STEPS:
                raise CoreError(
                    f"Following the implications takes more than {_MOST_STEPS:,} steps. "
                    "Give fewer, or shorter chains of them."
                )
        return found

    @cached_property
    def memberships(self) -> list[list[int]]:
        """For each label, the numbers of its exclusive groups."""
        groups: list[list[int]] = [[] for _ in range(self.n_labels)]
        for number, group in enumerate(self.exclusive):
            for label in group:
                groups[label].append(number)
        return groups

    def check(self, n_features: int, n_labels: int) -> None:
        named = chain(*self.implies, *self.exclusive)
        require(self.n_labels == n_labels, "rules for the model's labels")
        require(all(0 <= label < n_labels for label in named), "label numbers in the rules")
        require(all(len(pair) == 2 for pair in self.implies), "implications in pairs")
        require(all(len(set(g)) == len(g) for g in self.exclusive), "distinct labels in a group")
        require(0 <= self.min_labels <= self.most, "min_labels within max_labels")

    @cached_property
    def _without_empty(self) -> "Rules":
        return replace(self, min_labels=1)

    @cached_property
    def _implied(self) -> Annotated[csr_array, "labels labels"]:
        return _incidence(self.consequences, self.n_labels)

    @cached_property
    def _groups(self) -> Annotated[csr_array, "labels groups"]:
        return _incidence(self.memberships, len(self.exclusive))

    def _solve(self, known: Annotated[Signs, "labels"]) -> list[int]:
        """Reaching `min_labels` past exclusive groups is NP-hard, so greed may miss a way.

        Solves y_child <= y_parent, sum(y_group) <= 1, least <= sum(y) <= most in 0/1 values.
        The list is empty if there is no solution.
        """
        from scipy.optimize import Bounds, milp  # slow to import, and seldom needed

        pairs = np.array(self.implies, np.int64).reshape(-1, 2)
        children, parents = (_incidence(pairs[:, [i]].tolist(), self.n_labels) for i in (0, 1))
        result = milp(
            np.zeros(self.n_labels),
            integrality=np.ones(self.n_labels, int),
            bounds=Bounds(1.0 * (known > 0), 1.0 * (known >= 0)),
            constraints=[
                (children - parents, -1, 0),
                (self._groups.T, 0, 1),
                (np.ones((1, self.n_labels)), self.min_labels, self.most),
            ],
            options={"node_limit": _SOLVER_NODES, "time_limit": _SOLVER_SECONDS},
        )
        if result.x is None and result.status != _INFEASIBLE:
            raise CoreError(
                "A bounded search found no set that obeys the rules. "
                "Lower min_labels, or give fewer exclusive groups."
            )
        return [] if result.x is None else np.flatnonzero(result.x > 0.5).tolist()


def _incidence(lists: list[list[int]], width: int) -> csr_array:
    """A row of ones for each list, in the columns that it names."""
    columns = np.fromiter(chain.from_iterable(lists), np.int32)
    starts = np.cumsum([0, *map(len, lists)])
    return csr_array((np.ones(len(columns), np.int32), columns, starts), (len(lists), width))
