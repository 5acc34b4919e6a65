"""A model's rules, and the further ones that its training rows suggest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import eye_array

from core.model import Model
from core.query.rules import Rules
from labelset.tables.labels.rules import RuleSpec, describe_rules


class RuleListing(NamedTuple):
    given: RuleSpec | None
    suggested: RuleSpec | None
    """Only those that the given rules do not already state."""
    together: RuleSpec | None

    @classmethod
    def of(cls, model: Model, labels: Sequence[str]) -> "RuleListing":
        none = Rules(model.n_labels)
        given, found = model.rules or none, model.suggested_rules or none
        new = _beyond(found, given)
        together = replace(
            given,
            implies=given.implies + new.implies,
            exclusive=given.exclusive + new.exclusive,
            min_labels=new.min_labels or given.min_labels,
            max_labels=new.max_labels or given.max_labels,
        )
        return cls(
            *(None if r == none else describe_rules(r, labels) for r in (given, new, together))
        )


def _beyond(found: Rules, given: Rules) -> Rules:
    implied = given.closure(eye_array(given.n_labels, dtype=np.bool_, format="csr"))
    groups = list(map(set, given.exclusive))
    return Rules(
        given.n_labels,
        implies=tuple(pair for pair in found.implies if not implied[pair]),
        exclusive=tuple(new for new in found.exclusive if not any(g >= set(new) for g in groups)),
        min_labels=found.min_labels if found.min_labels > given.min_labels else 0,
        max_labels=found.max_labels if found.most < given.most else None,
    )
