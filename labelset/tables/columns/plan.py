"""What a request needs of each column, as far as its name tells before any row is read."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from labelset.errors import InvalidDataError
from labelset.messages import listing, show, suggestion
from labelset.options import FeatureType
from labelset.tables.context import NAME_THE_LABELS, Context, KnownDataset
from labelset.tables.schema import LABELS, SPARSE_FEATURES, UNKNOWN_LABELS
from labelset.tables.table import ROW_WEIGHT, Table

_IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|unnamed: \d+)|.*[a-z]I[dD]")
UNNAMED = "Unnamed: "
Treatment = Literal["skip", "text", "label", "precise", "infer"]
"""The last three become numbers if all cells are. A label's does not if it spells a missing
value such as NA, and a precise one is never narrowed to single precision."""

EVERY_COLUMN = "*"
_VERBATIM = ("categorical", "text")
_NO_HEADER = " If the file has no header row, set `header=false`."


def declared_type(name: str, context: Context) -> FeatureType | None:
    """The type that the model, or else the user or their dataset, prescribes for a column."""
    if context.schema is None:
        own = context.dataset.columns.get(name)
        return context.options.feature_types.get(name, own if own in _VERBATIM else None)
    feature = context.schema.feature(name)
    return feature.type if feature else None


def treatments(names: Sequence[str], context: Context) -> list[Treatment]:
    """Text is kept where a number would lose something: the zeros of 007, the end of a long id."""
    options, schema = context.options, context.schema
    verbatim = {*options.keep_columns, options.id_column, options.group_column}
    precise = {options.time_column, options.weight_column, ROW_WEIGHT}
    precise.update([schema.names[position] for position in schema.typed] if schema else ())
    ignored, tools = set(options.ignore_columns), bookkeeping_columns(names)
    labels = set(options.label_columns or (schema.labels if schema else ()))

    def treatment(name: str) -> Treatment:
        declared = declared_type(name, context)
        if name in verbatim or declared not in (None, "numeric"):
            return "text"
        if name in _VERDICTS and context.purpose != "predict" and name in tools:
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
    elif not options.label_columns and context.joins_stored_rows:
        context.settle(label_columns=_known_label_columns(names, context.dataset))
    context.adopt_trained_roles(names)

    hint = _NO_HEADER if has_header and options.header else ""
    if schema is not None:
        schema.require_features(names, "The file", hint)
    check_named(names, context, "the file", hint)
    if context.purpose != "predict":
        _check_labels(names, context, hint)


def _known_label_columns(names: Sequence[str], dataset: KnownDataset) -> tuple[str, ...]:
    """Those of the dataset's first rows or of its export, or else any named as its labels."""
    spare = [name for name in names if name not in dataset.columns]
    if tags := dataset.tag_columns.intersection(spare):
        tags = tags - {LABELS} or tags
    own = tags or {*dataset.labels, *dataset.label_columns}
    return tuple(name for name in spare if name in own)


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
                f"`{option}` names {listing(missing)}, which {source} lacks. Its columns are "
                f"{listing(names)}.{suggestion(missing[0], names) or hint}"
            )


def _check_labels(names: Sequence[str], context: Context, hint: str) -> None:
    options, schema = context.options, context.schema
    others = dict.fromkeys(schema.positions if schema else (), "a feature of the model")
    others |= dict.fromkeys(options.ignore_columns, "ignored")
    others |= {name: f"the `{option}`" for option, name in options.role_columns.items()}
    if both := [name for name in options.label_columns if name in others]:
        raise InvalidDataError(
            f"Column {show(both[0])} cannot be both a label and {others[both[0]]}."
        )
    context.limits.check("max_labels", len(set(options.label_columns)), "labels")
    if schema is None and not options.label_columns and not context.takes_unlabelled:
        raise InvalidDataError(
            f"The file does not say which columns are labels. {NAME_THE_LABELS} "
            f"Its columns are {listing(names)}.{hint}"
        )


def is_identifier_name(name: str) -> bool:
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def expand_patterns(names: Sequence[str], context: Context) -> tuple[str, ...]:
    """`label_columns`, with the columns that a pattern such as NR-* matches in its place.

    A column of that very name comes first. A pattern that matches nothing is left as it is.
    """
    options = context.options
    taken = {*options.ignore_columns, *options.feature_types, *options.role_columns.values()}
    taken.update(context.schema.positions if context.schema else ())
    present, free = set(names), [name for name in names if name not in taken]
    chosen: list[str] = []
    for given in options.label_columns:
        # Brackets are tried as part of the name first, as in "topics[*]".
        patterns = () if given in present else (given.replace("[", "[[]"), given)
        matches = ([name for name in free if fnmatchcase(name, pattern)] for pattern in patterns)
        chosen += next(filter(None, matches), [given])
    return tuple(dict.fromkeys(chosen))


# The exports of labelling tools

ANNOTATIONS, TASK_DATA = "annotations", "data."
ANNOTATION_ID, ANSWER, INPUT_HASH = _VERDICTS = "annotation_id", "answer", "_input_hash"
_LABEL_STUDIO = {ANNOTATION_ID, "annotator", "lead_time"}
_PRODIGY = {INPUT_HASH, "_task_hash", "_view_id"}


def bookkeeping_columns(names: Collection[str]) -> set[str]:
    """What a labelling tool records of its own work, which new rows will lack."""
    if ANNOTATIONS in names and any(name.startswith(TASK_DATA) for name in names):
        return {name for name in names if not name.startswith(TASK_DATA)}
    if len(_LABEL_STUDIO.intersection(names)) > 1:
        return {*_LABEL_STUDIO, "id", "created_at", "updated_at", "agreement"}.intersection(names)
    if ANSWER in names and not _PRODIGY.isdisjoint(names):
        usual = {ANSWER, "accept", "label", "options", "config", "meta", "score", "flagged"}
        return {name for name in names if name in usual or name.startswith("_")}
    return set()


# A file of our own predictions that comes back, corrected, to be learned from

_RENAMED = "predicted_"
_ROWS_TO_LABEL = (LABELS, "picked_as", "reviewed")
"""The last columns of the file that `labelset datasets next` writes."""
_OUTPUT = re.compile(
    rf"(?:{_RENAMED})*(labels|probability|confidence|exact|accepted|unfamiliar|sure|possible"
    "|applied|reviewed"
    r"|(?:alternative|ranked)_[0-9]+(?:_probability)?|marginal_.+)",
    re.DOTALL,
)
# The apostrophe that `safe_cell` puts before what a spreadsheet would run as a formula.
_GUARD = "(^|[;\t\r\n])'('*[\\s\"]*[-=+@\uff0b\uff0d\uff1d\uff20]|'*[\t\r])"


def output_columns(names: Sequence[str]) -> set[str]:
    """One or two such names may be the user's own, so it takes three, or the telling pair."""
    if tuple(name.removeprefix(_RENAMED) for name in names[-3:]) == _ROWS_TO_LABEL:
        return set(names[-3:])
    found = {name: match[1] for name in names if (match := _OUTPUT.fullmatch(name))}
    kinds = set(found.values()) - {"reviewed"}
    is_ours = "probability" in kinds and "exact" in kinds
    if not is_ours and (len(kinds) < 3 or kinds.isdisjoint({"probability", "confidence"})):
        return set()
    # Where a name clashed, ours took the prefix.
    ours = [name for name in found if _RENAMED + name not in found]
    # Only a review has `reviewed`, after its other columns. Before them, it is the user's own.
    return set(ours[ours[0] == "reviewed" :])


def review_column(names: Sequence[str]) -> str | None:
    return next(
        (name for name in output_columns(names) if name.replace(_RENAMED, "") == "reviewed"), None
    )


def predicted_labels(names: Sequence[str]) -> str | None:
    ours = output_columns(names)
    return next((name for name in ("labels", f"{_RENAMED}labels") if name in ours), None)


def is_export(names: Sequence[str]) -> bool:
    """Whether the columns end as those of a dataset's export do."""
    return LABELS in names and set(names[names.index(LABELS) :]) <= {LABELS, UNKNOWN_LABELS}


def unguarded_names(names: list[str]) -> list[str]:
    is_ours = output_columns(names) or is_export(names)
    return [re.sub(_GUARD, r"\1\2", name) for name in names] if is_ours else names


def in_our_case(names: list[str]) -> list[str]:
    """The names, with those of our own output in lower case again."""
    ours = output_columns([name.lower() for name in names])
    return [name.lower() if name.lower() in ours else name for name in names]


def without_guards(table: Table) -> Table:
    arrow = table.arrow
    is_exported = table.format in ("csv", "tsv") and is_export(table.names) and _lists_tags(table)
    if not is_exported and not output_columns(arrow.column_names):
        return table
    columns = [
        pc.replace_substring_regex(column, _GUARD, r"\1\2")
        if column.type == pa.large_string()
        else column
        for column in arrow.columns
    ]
    return replace(table, arrow=pa.table(columns, arrow.schema))


def _lists_tags(table: Table) -> bool:
    return any(word.startswith("[") for word in table.text(table.positions[LABELS]).words)
