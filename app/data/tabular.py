"""From a file's table to a dataset: which columns are labels, and are all that are named there?"""

from collections.abc import Collection, Sequence

from app.data.assembly import NO_ROWS, assemble
from app.data.context import Context
from app.data.dataset import Dataset, Schema
from app.data.features import require_features
from app.data.labels.columns import read_label_columns
from app.data.labels.summary_rows import without_margins
from app.data.labels.tags import mentions_any
from app.data.table import Table
from app.errors import InvalidDataError
from app.messages import listing, show, suggestion

NAME_THE_LABELS = "Name them with label_columns: several 0/1 columns, or one column of tags."


def check_columns(names: Sequence[str], context: Context) -> None:
    """Refuse, before the rows are read, a file that lacks a column that the request relies on."""
    options, schema = context.options, context.schema
    if schema is not None:
        require_features(schema, names, "The file")
    check_named(names, context)
    if context.purpose == "predict":
        return
    others = {*options.ignore_columns, *(schema.positions if schema else ())}
    if both := [name for name in options.label_columns if name in others]:
        role = "ignored" if both[0] in options.ignore_columns else "a feature of the model"
        raise InvalidDataError(f"Column {show(both[0])} cannot be both a label and {role}.")
    context.limits.check("max_labels", len(set(options.label_columns)), "labels")
    if schema is None and not options.label_columns:
        raise InvalidDataError(
            f"The file does not say which columns are labels. {NAME_THE_LABELS} "
            f"Its columns are {listing(names)}."
        )


def check_named(names: Sequence[str], context: Context) -> None:
    options = context.options
    named: dict[str, Collection[str]] = {"keep_columns": options.keep_columns}
    if context.purpose != "predict":
        named["labels_xml" if options.labels_xml else "label_columns"] = options.label_columns
    if context.schema is None:
        named |= {"ignore_columns": options.ignore_columns, "feature_types": options.feature_types}
    present = set(names)
    for option, columns in named.items():
        if missing := [name for name in columns if name not in present]:
            raise InvalidDataError(
                f"{option} names {listing(missing)}, which the file lacks. Its columns are "
                f"{listing(names)}.{suggestion(missing[0], names)}"
            )


def to_dataset(table: Table, context: Context) -> Dataset:
    if not len(table):
        raise InvalidDataError(NO_ROWS)
    if context.purpose == "predict":
        return assemble(table, None, context)
    chosen = set(context.options.label_columns)
    if context.schema and not chosen:
        chosen = _label_columns_of(context.schema, table, context)
    in_order = [name for name in table.names if name in chosen]
    labels = read_label_columns(table, in_order, context)
    return assemble(table, without_margins(labels, table, context), context, chosen)


def _label_columns_of(schema: Schema, table: Table, context: Context) -> set[str]:
    """The columns named as the model's labels, or else the one whose tags mention them."""
    ignored = set(context.options.ignore_columns)
    spare = [name for name in table.names if name not in schema.positions and name not in ignored]
    if named := set(schema.labels).intersection(spare):
        if unused := [name for name in spare if name not in named]:
            context.warn(
                f"Columns that the model does not know are not scored: {listing(unused)}. "
                "If any is a label, name all labels with label_columns."
            )
        return named
    tagged = [
        name
        for name in spare
        if mentions_any(table.text(table.positions[name]), schema.labels, context)
    ]
    if len(tagged) != 1:
        found = f"Each of {listing(tagged)} may hold" if tagged else "No column seems to hold"
        raise InvalidDataError(f"{found} the labels of the model. {NAME_THE_LABELS}")
    return set(tagged)
