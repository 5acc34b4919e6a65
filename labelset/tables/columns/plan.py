"""What a request needs of each column, as far as its name tells before any row is read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from labelset.errors import InvalidDataError
from labelset.messages import listing, show, suggestion
from labelset.tables.columns.identifiers import is_identifier_name
from labelset.tables.columns.outputs import predicted_labels
from labelset.tables.context import Context
from labelset.tables.dataset import FeatureType
from labelset.tables.labels.layouts import NAME_THE_LABELS
from labelset.tables.labels.reading import expand_patterns
from labelset.tables.table import ROW_WEIGHT, SPARSE_FEATURES, UNKNOWN_LABELS

Treatment = Literal["skip", "text", "label", "precise", "infer"]
"""The last three become numbers if all cells are. A label's does not if it spells a gap such as NA,
and a precise one is never narrowed to single precision."""

EVERY_COLUMN = "*"
_NO_HEADER = " If the file has no header row, set header to false."


def declared_type(name: str, context: Context) -> FeatureType | None:
    """The type that the model, or else the user, prescribes for a column."""
    if context.schema is None:
        return context.options.feature_types.get(name)
    position = context.schema.positions.get(name)
    return None if position is None else context.schema.features[position].type


def treatments(names: Sequence[str], context: Context) -> list[Treatment]:
    """Text is kept where a number would lose something: the zeros of 007, the end of a long id."""
    options, schema = context.options, context.schema
    verbatim = {*options.keep_columns, options.id_column, options.group_column}
    precise = {options.time_column, options.weight_column, ROW_WEIGHT}
    precise.update([schema.names[position] for position in schema.typed] if schema else ())
    ignored = set(options.ignore_columns)
    labels = set(options.label_columns or (schema.labels if schema else ()))

    def treatment(name: str) -> Treatment:
        declared = declared_type(name, context)
        if name in verbatim or declared not in (None, "numeric"):
            return "text"
        if name in precise:
            return "precise"
        if name in (SPARSE_FEATURES, UNKNOWN_LABELS) or (schema and declared):
            return "infer"
        if name in ignored or context.purpose == "predict":
            return "skip"
        if name in labels:  # a lone column may hold tags
            return "text" if len(labels) == 1 or options.label_values else "label"
        if schema:
            return "skip" if options.label_columns else "text"
        return "text" if not declared and is_identifier_name(name) else "infer"

    return list(map(treatment, names))


def settle_columns(names: Sequence[str], context: Context, *, has_header: bool = False) -> None:
    """Expand the request's patterns, and refuse a file that lacks a column which it relies on."""
    options, schema = context.options, context.schema
    if EVERY_COLUMN in options.keep_columns and EVERY_COLUMN not in names:
        named = (name for name in options.keep_columns if name != EVERY_COLUMN)
        options = replace(options, keep_columns=tuple(dict.fromkeys([*names, *named])))
    if context.purpose != "predict":
        options = replace(options, label_columns=expand_patterns(names, context))
    context.options = options
    if schema is None and not options.label_columns and (ours := predicted_labels(names)):
        context.settle(label_columns=(ours,))
        context.warn(f"The file holds predictions, so its labels are read from {show(ours)}.")
    context.adopt_trained_roles(names)

    hint = _NO_HEADER if has_header and options.header else ""
    if schema is not None:
        schema.require_features(names, "The file", hint)
    check_named(names, context, "the file", hint)
    if context.purpose != "predict":
        _check_labels(names, context, hint)


def check_named(names: Sequence[str], context: Context, source: str, hint: str = "") -> None:
    options = context.options
    named: dict[str, Collection[str]] = {
        "keep_columns": [name for name in options.keep_columns if name != EVERY_COLUMN]
    }
    if context.purpose != "predict":
        named["labels_xml" if options.labels_xml else "label_columns"] = options.label_columns
        named |= {option: [name] for option, name in options.role_columns.items()}
    if context.schema is None:
        named |= {"ignore_columns": options.ignore_columns, "feature_types": options.feature_types}
    present = set(names)
    for option, columns in named.items():
        if missing := [name for name in columns if name not in present]:
            raise InvalidDataError(
                f"{option} names {listing(missing)}, which {source} lacks. Its columns are "
                f"{listing(names)}.{suggestion(missing[0], names) or hint}"
            )


def _check_labels(names: Sequence[str], context: Context, hint: str) -> None:
    options, schema = context.options, context.schema
    others = dict.fromkeys(schema.positions if schema else (), "a feature of the model")
    others |= dict.fromkeys(options.ignore_columns, "ignored")
    others |= {name: f"the {option}" for option, name in options.role_columns.items()}
    if both := [name for name in options.label_columns if name in others]:
        raise InvalidDataError(
            f"Column {show(both[0])} cannot be both a label and {others[both[0]]}."
        )
    context.limits.check("max_labels", len(set(options.label_columns)), "labels")
    if schema is None and not options.label_columns:
        raise InvalidDataError(
            f"The file does not say which columns are labels. {NAME_THE_LABELS} "
            f"Its columns are {listing(names)}.{hint}"
        )
