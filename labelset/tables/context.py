"""What a reader is asked for, and within which bounds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from labelset.limits import Limits
from labelset.options import FeatureType, FileOptions
from labelset.tables.schema import LABELS, Schema

Purpose = Literal["train", "evaluate", "predict"]

NO_ROWS = "The data has no rows. Send at least one."
NAME_THE_LABELS = "Name them with `label_columns`: several 0/1 columns, or one column of tags."
THREADS = 2
"""For each step of a reading that is done in parallel."""


@dataclass(frozen=True)
class KnownDataset:
    """What a stored dataset knows, by which a few rows are read as its first ones were."""

    columns: Mapping[str, FeatureType | None] = field(default_factory=dict)
    blank: frozenset[str] = frozenset()
    """The columns that have held no value yet."""
    is_sparse: bool = False
    date_orders: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    """As its first rows had them."""
    has_indicators: bool = False
    """Whether those were 0/1 columns, each named as its label."""
    takes_unlabelled: bool = False

    @property
    def tag_columns(self) -> set[str]:
        return {LABELS, *(() if self.has_indicators else self.label_columns)}


NO_DATASET = KnownDataset()


@dataclass(slots=True)
class Context:
    """One reading: its request, and the warnings gathered on the way."""

    options: FileOptions
    limits: Limits
    purpose: Purpose
    schema: Schema | None
    warnings: list[str] = field(default_factory=list)
    is_part: bool = False
    """Whether these rows will join others, which may show a column of numbers to be codes."""
    repeats_labels: bool = False
    """Whether the header repeats the name of a label column, as only columns of tags may."""
    in_batches: bool = False
    """Whether the file's rows are given a few at a time, and so may be any number."""
    dataset: KnownDataset = NO_DATASET

    @property
    def known_labels(self) -> tuple[str, ...]:
        """The model's, those of the dataset that the rows will join, or the declared ones."""
        return self.schema.labels if self.schema else self.dataset.labels or (*self.declared,)

    @property
    def declared(self) -> Mapping[str, str]:
        """With `label_descriptions`, training also keeps the rows that have no labels yet."""
        return {} if self.schema or self.is_part else self.options.label_descriptions

    @property
    def takes_unlabelled(self) -> bool:
        return bool(self.declared) or self.dataset.takes_unlabelled

    @property
    def joins_stored_rows(self) -> bool:
        """Whether these rows are for a dataset, and not its first."""
        return self.is_part and bool(self.dataset.columns or self.dataset.is_sparse)

    def warn(self, message: str) -> None:
        if message not in self.warnings:  # a file may be gone through twice
            self.warnings.append(message)

    def settle(self, **options: Any) -> None:
        """Fill in options that the source or the model decides."""
        self.options = replace(self.options, **options)

    def adopt_trained_roles(self, names: Collection[str]) -> None:
        """Rows to evaluate have their labels read as in training, unless the request says how."""
        options, roles = self.options, self.schema and self.schema.roles
        if self.joins_stored_rows:  # a correction has only ids and labels
            absent = (role for role, name in options.role_columns.items() if name not in names)
            self.settle(**dict.fromkeys(absent))
        if roles and self.purpose == "evaluate":
            self.settle(
                label_values=options.label_values or roles.label_values,
                tag_separator=options.tag_separator or roles.tag_separator,
            )
            if options.label_threshold is None:
                self.settle(label_threshold=roles.label_threshold)
            if not options.label_columns and all(name in names for name in roles.tag_columns):
                self.settle(label_columns=roles.tag_columns)
            if not options.id_column and roles.id_column in names:
                self.settle(id_column=roles.id_column)


def check_dense(limits: Limits, rows: int, columns: int) -> None:
    limits.check("max_rows", rows, "rows")
    limits.check("max_memory_bytes", rows * columns * 4, "bytes of feature values")


def check_sparse(limits: Limits, rows: int, stored: int) -> None:
    limits.check("max_rows", rows, "rows")
    limits.check("max_memory_bytes", stored * 8, "bytes of feature values")


def check_labels(limits: Limits, rows: int, labels: int) -> None:
    limits.check("max_labels", labels, "labels")
    limits.check("max_memory_bytes", rows * labels, "bytes of labels")


def check_width(limits: Limits, columns: int) -> None:
    """A first bound on a file whose columns are not yet told apart."""
    limits.check("max_features", columns - limits.max_labels, "or more features")


class CellError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
        self.problem = problem
