"""Labels that `label_descriptions` declares, whether or not any row has them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from labelset.errors import InvalidDataError
from labelset.messages import listing, show
from labelset.tables.context import Context, check_labels
from labelset.tables.labels.matrix import LabelIndex, LabelMatrix
from labelset.tables.spelling import normal_form


def unlabelled_rows(n_rows: int) -> LabelMatrix:
    none = csr_array((n_rows, 0), dtype=bool)
    return LabelMatrix((), none, none, np.zeros(n_rows, bool), from_tags=True)


def with_declared(labels: LabelMatrix, context: Context) -> LabelMatrix:
    """The declared labels first. Tags rule out one that they omit; 0/1 columns leave it unknown."""
    declared = _checked_names(context.declared)
    if not labels.is_labelled.any() and len(labels.names) == 1:  # a column of tags, still empty
        labels = unlabelled_rows(len(labels.is_labelled))
    if labels.is_labelled.any() and not labels.names:
        raise InvalidDataError(
            "No row has any label. An empty cell or list means that no label applies: mark a row "
            "that is not labelled yet with ? in a file, or null in JSON."
        )
    familiar = LabelIndex(declared)
    names = (*declared, *(name for name in labels.names if name not in familiar))
    check_labels(context.limits, int(labels.is_labelled.sum()), len(names))
    places = LabelIndex(names).places(labels.names)
    labels, is_absent = labels.renamed(names, places), ~np.isin(np.arange(len(names)), places)
    if labels.on.nnz and is_absent.any():
        context.warn(
            f"No row has the labels {listing([names[n] for n in np.flatnonzero(is_absent)])}. "
            "Only their names and descriptions can speak for them."
        )
    if labels.from_tags:
        return labels
    absent = csr_array(np.outer(labels.is_labelled, is_absent))
    return replace(labels, unknown=labels.unknown + absent)


def _checked_names(descriptions: Mapping[str, str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    for name in descriptions:
        if not (form := normal_form(name)):
            raise InvalidDataError("`label_descriptions` has a label with no name. Name it.")
        if first.setdefault(form, name) != name:
            raise InvalidDataError(
                f"`label_descriptions` has {show(first[form])} and {show(name)}, which are one "
                "label. Keep one of them."
            )
    return tuple(name.strip() for name in descriptions)
