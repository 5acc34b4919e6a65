"""What a reader is asked for, and within which bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from app.data.dataset import FeatureType, Schema
from app.limits import Limits

Purpose = Literal["train", "evaluate", "predict"]

NO_ROWS = "The data has no rows. Send at least one."


@dataclass(frozen=True)
class FileOptions:
    label_columns: tuple[str, ...] = ()
    """The columns that hold labels: any number of 0/1 columns, or one column of tags."""
    ignore_columns: tuple[str, ...] = ()
    """Columns that are neither features nor labels."""
    keep_columns: tuple[str, ...] = ()
    """Columns to copy, as text, beside the predictions."""
    feature_types: Mapping[str, FeatureType] = field(default_factory=dict)
    """The type of a column, where its content would mislead."""
    labels_xml: bytes | None = None
    """A Mulan file that names the label columns."""
    delimiter: str | None = None
    """The character between the cells of a CSV file, or "tab"."""
    decimal: str | None = None
    """The decimal mark of numbers written as text: "." or ","."""
    encoding: str | None = None
    """The encoding of a text file, such as "cp1251"."""
    sheet: str | None = None
    """The name of the workbook's sheet to read."""
    tag_separator: str | None = None
    """The text between the tags of one cell."""
    header: bool = True
    """False for a file without one, whose columns are then "0", "1", ..."""
    date_order: str | None = None
    """How to read dates such as 03/04/05: "DMY", "MDY" or "YMD"."""
    label_values: Mapping[str, str] = field(default_factory=dict)
    """What cells in label columns mean: "on", "off" or "unknown"."""
    id_column: str | None = None
    """Rows with one id are one item."""
    group_column: str | None = None
    """Rows of one group never fall on both sides of a validation split."""
    time_column: str | None = None
    """Validation is on later rows than training."""
    weight_column: str | None = None
    """A row's weight in training."""

    @property
    def role_columns(self) -> dict[str, str]:
        """The id, group, time and weight columns that are given, by the name of their option."""
        roles = ("id_column", "group_column", "time_column", "weight_column")
        return {role: name for role in roles if (name := getattr(self, role))}


@dataclass(frozen=True)
class Context:
    """One reading: its request, and the warnings gathered on the way."""

    options: FileOptions
    limits: Limits
    purpose: Purpose
    schema: Schema | None
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        if message not in self.warnings:  # a file may be gone through twice
            self.warnings.append(message)

    def with_options(self, options: FileOptions) -> "Context":
        return replace(self, options=options)

    def required_type(self, name: str) -> FeatureType | None:
        """The type that the model, or else the user, prescribes for a column."""
        if self.schema is None:
            return self.options.feature_types.get(name)
        position = self.schema.positions.get(name)
        if position is None:
            return None
        return self.schema.features[position].type


def check_dense(limits: Limits, rows: int, columns: int) -> None:
    limits.check("max_rows", rows, "rows")
    limits.check("max_memory_bytes", rows * columns * 4, "bytes of feature values")


def check_sparse(limits: Limits, rows: int, stored: int) -> None:
    limits.check("max_rows", rows, "rows")
    limits.check("max_memory_bytes", stored * 8, "bytes of feature values")


def check_words(limits: Limits, words: int, letters: int) -> None:
    # Python spends about this much on a string and its entries in dictionaries.
    limits.check("max_memory_bytes", 200 * words + letters, "bytes of distinct texts")


def check_labels(limits: Limits, rows: int, labels: int) -> None:
    limits.check("max_labels", labels, "labels")
    limits.check("max_memory_bytes", rows * labels, "bytes of labels")


def check_width(limits: Limits, columns: int) -> None:
    """A first bound on a file whose columns are not yet told apart."""
    limits.check("max_features", columns - limits.max_labels, "or more features")
