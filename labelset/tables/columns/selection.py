"""Which columns of a table become features."""

from collections.abc import Collection

from labelset.errors import InvalidDataError
from labelset.messages import listing
from labelset.tables.columns.identifiers import UNNAMED
from labelset.tables.columns.inference import ROW_COUNTER, infer_feature
from labelset.tables.columns.outputs import output_columns
from labelset.tables.columns.reader import ColumnReader
from labelset.tables.dataset import Feature, LeftOut
from labelset.tables.table import ROW_WEIGHT

_OUTPUT = "it is a column of labelset's own predictions"


def select_features(
    reader: ColumnReader, label_columns: Collection[str]
) -> tuple[list[Feature], list[LeftOut]]:
    table, context = reader.table, reader.context
    options = context.options
    roles = options.role_columns.items()
    asked = {name: f"it is the {option}" for option, name in roles if option != "time_column"}
    asked |= dict.fromkeys(options.ignore_columns, "it is named in ignore_columns")
    outputs = output_columns(table.arrow.column_names).difference(options.feature_types)
    unused = {*label_columns, ROW_WEIGHT}

    columns: list[Feature | LeftOut] = []
    for position, name in enumerate(table.names):
        if name in unused or (name.startswith(UNNAMED) and _is_margin(reader, position)):
            continue
        if name in asked or name in outputs:
            columns.append(LeftOut(name, asked.get(name, _OUTPUT)))
        elif position in table.arrays or name in options.feature_types:
            columns.append(infer_feature(reader, position))
        else:
            columns.append(Feature(name))  # sparse numbers, of which there may be a million

    features = [column for column in columns if isinstance(column, Feature)]
    left_out = [column for column in columns if isinstance(column, LeftOut)]
    if not features:  # with nothing else to learn from, a counter is what the user meant
        features = [Feature(column.column) for column in left_out if column.reason == ROW_COUNTER]
        left_out = [column for column in left_out if column.reason != ROW_COUNTER]
    for reason in dict.fromkeys(c.reason for c in left_out if c.column not in asked):
        names = [column.column for column in left_out if column.reason == reason]
        context.warn(f"Left out, as {reason}: {listing(names)}. feature_types keeps a column.")
    if not features:
        names = [column.column for column in left_out]
        raise InvalidDataError(
            "There is no feature to learn from. Add a column besides the labels."
            + (f" Left out: {listing(names)}; feature_types keeps a column." if names else "")
        )
    context.limits.check("max_features", len(features), "features")
    return features, left_out


def _is_margin(reader: ColumnReader, position: int) -> bool:
    """An empty column without a name, as spreadsheets have beside their tables."""
    return not any(reader.text(position).counts)
