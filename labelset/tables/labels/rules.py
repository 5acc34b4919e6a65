"""Rules as a request states them, by the names of labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from core.errors import CoreError, ImpossibleQueryError
from core.examples import Examples
from core.query.rules import Rules
from labelset.errors import RequestError
from labelset.messages import count, show, suggestion
from labelset.options import RuleSpec
from labelset.tables.labels.matrix import LabelIndex

_MOST_LEVELS = 100


class RuledExamples(NamedTuple):
    examples: Examples
    """With their implied labels."""
    labels: tuple[str, ...]
    """The given names, then the ancestors in the hierarchy that no row named."""
    rules: Rules
    warnings: tuple[str, ...]


def apply_rules(spec: RuleSpec, examples: Examples, label_names: Sequence[str]) -> RuledExamples:
    """Prepare rows for training under these rules."""
    names = with_ancestors(spec, tuple(label_names))
    rules = compile_rules(spec, names)
    completed = rules.complete(_with_unnamed(examples, rules))
    warnings = list(_warnings(examples, completed, rules))
    if spec.hierarchy_separator and not any(_parent(spec, name) for name in names):
        separator = show(spec.hierarchy_separator)
        warnings.append(f"No label holds the hierarchy_separator {separator}.")
    return RuledExamples(replace(completed, label_names=names), names, rules, tuple(warnings))


def compile_rules(spec: RuleSpec, label_names: Sequence[str]) -> Rules:
    """Refuses rules that name an unknown label, or that no set with a label obeys."""
    names = LabelIndex(tuple(label_names))

    def number(name: str, field: str) -> int:
        if (place := names.find(name)) is None:
            raise RequestError(
                f"rules.{field} names {show(name)}, which is not a label."
                + suggestion(name, label_names)
            )
        return place

    pairs = [(number(a, "implies"), number(b, "implies")) for a, b in spec.implies]
    for place, name in enumerate(label_names):
        if parent := _parent(spec, name):
            pairs.append((place, number(parent, "hierarchy_separator")))
    groups = [{number(name, "exclusive") for name in group} for group in spec.exclusive]
    rules = Rules(
        len(label_names),
        implies=tuple(dict.fromkeys(pairs)),
        exclusive=tuple(dict.fromkeys(tuple(sorted(group)) for group in groups)),
        min_labels=spec.min_labels or 0,
        max_labels=spec.max_labels,
    )
    _check_satisfiable(rules)
    return rules


def _parent(spec: RuleSpec, name: str) -> str:
    """Empty for a label at the top."""
    separator = spec.hierarchy_separator
    return name.removesuffix(separator).rpartition(separator)[0].rstrip() if separator else ""


def with_ancestors(spec: RuleSpec, given: tuple[str, ...]) -> tuple[str, ...]:
    names, added = LabelIndex(given), dict[str, None]()
    for name in given if spec.hierarchy_separator else ():
        if name.count(spec.hierarchy_separator or "") > _MOST_LEVELS:
            raise RequestError(
                f"With this hierarchy_separator, {show(name)} has over {_MOST_LEVELS} levels."
            )
        parent = _parent(spec, name)
        while parent and parent not in names:
            added[parent] = None
            parent = _parent(spec, parent)
    return (*given, *added)


def describe_rules(rules: Rules, names: Sequence[str]) -> RuleSpec:
    """The rules as a request would state them. A hierarchy appears as its implications."""
    return RuleSpec.model_construct(
        implies=[[names[label] for label in pair] for pair in rules.implies],
        exclusive=[[names[label] for label in group] for group in rules.exclusive],
        min_labels=rules.min_labels or None,
        max_labels=rules.max_labels,
    )


def _check_satisfiable(rules: Rules) -> None:
    advice = "Lower min_labels, raise max_labels, or drop an implication or an exclusive group."
    if rules.min_labels > rules.most:
        bound = "max_labels" if rules.most == rules.max_labels else "the number of labels"
        raise RequestError(
            f"No set obeys the rules: min_labels is more than {bound}, {rules.most:,}."
        )
    try:
        rules.without_empty().witnesses(np.zeros((1, rules.n_labels), np.int8))
    except ImpossibleQueryError:
        least = count(max(rules.min_labels, 1), "label")
        raise RequestError(f"No set of {least} or more obeys the rules. {advice}") from None
    except CoreError as error:
        raise RequestError(str(error)) from None


def _with_unnamed(examples: Examples, rules: Rules) -> Examples:
    """Add the ancestors that no row named: off, or unknown where a descendant is."""
    if not (added := rules.n_labels - examples.n_labels):
        return examples
    padding, known = ((0, 0), (0, added)), examples.known
    if known is not None:
        doubtful = rules.closure(np.pad(~known, padding))
        known = np.hstack([known, ~doubtful[:, -added:]])
    if isinstance(examples.targets, np.ndarray):
        return replace(examples, targets=np.pad(examples.targets, padding), known=known)
    targets = hstack([examples.targets, csr_array((len(examples), added), dtype=bool)], "csr")
    return replace(examples, targets=targets, known=known)


def _warnings(given: Examples, completed: Examples, rules: Rules) -> Iterator[str]:
    sizes = completed.targets.sum(axis=1)
    if gained := int(np.count_nonzero(sizes > given.targets.sum(axis=1))):
        yield f"Added the labels that the rules imply to {count(gained, 'training row')}."
    unknown = 0 if completed.known is None else (~completed.known).sum(axis=1)
    breaks = ~replace(rules, min_labels=0).allows(completed.targets)
    if broken := int(np.count_nonzero(breaks | (sizes + unknown < rules.min_labels))):
        yield (
            f"The rules are broken by {count(broken, 'training row')} of {len(sizes):,}. "
            "Such rows are learned from, but no answer will break a rule."
        )
