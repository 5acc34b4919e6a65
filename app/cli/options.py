"""Options that several verbs share, declared once. A dataclass is a group of them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from app.cli.console import fail
from app.cli.values import document, listed, mapping, without_conflicts
from labelset import Client
from labelset.client import DEFAULT_URL

REFERENCE = "name, name@3 or name@alias"

_FILE = Argument(
    exists=True,
    dir_okay=False,
    metavar="FILE",
    help="CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or LIBSVM.",
)
DataFile = Annotated[Path, _FILE]
OptionalFile = Annotated[Path | None, _FILE]
DatasetName = Annotated[
    str | None, Option(metavar="NAME", help="In place of FILE: a dataset, or name@revision.")
]
AsJson = Annotated[bool, Option("--json", help="Print the service's JSON, for scripts.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", dir_okay=False, help="Write a .csv, .tsv, .json, .jsonl or .parquet."),
]
Objective = Annotated[
    str | None,
    Option(
        help="exact_match, hamming, jaccard, f1, micro_f1 or macro_f1.", show_default="exact_match"
    ),
]
Algorithm = Annotated[
    str | None, Option(help="/docs lists them, with their params.", show_default="auto")
]
Params = Annotated[
    list[str] | None,
    Option("--param", "--params", metavar="KEY=VALUE", help="One of the algorithm's params."),
]
_Texts: TypeAlias = list[str] | None


def _reading(help: str, metavar: str | None, *names: str, **settings: Any) -> Any:
    return Option(
        *names, help=help, metavar=metavar, rich_help_panel="Reading the file", **settings
    )


def _typed(kind: str, meaning: str) -> Any:
    return Option(f"--{kind}", help=meaning, metavar="COLUMN", rich_help_panel="Column types")


@dataclass
class Address:
    url: Annotated[
        str, Option(envvar="LABELSET_URL", help="The service.", rich_help_panel="Connection")
    ] = DEFAULT_URL
    key: Annotated[
        str | None, Option(envvar="LABELSET_KEY", help="Its API key.", rich_help_panel="Connection")
    ] = None

    def client(self) -> Client:
        return Client(self.url, self.key)


@dataclass
class Fitting:
    seed: Annotated[int | None, Option(help="Seeds all randomness.", show_default="0")] = None
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="A text encoder from LABELSET_ENCODERS.")
    ] = None
    rules: Annotated[
        str | None,
        Option(metavar="JSON", help='Which sets are possible, as in {"max_labels": 3}, or a file.'),
    ] = None

    def fields(self) -> Any:
        rules = document("--rules", self.rules)
        return {"seed": self.seed, "encoder": self.encoder, "rules": rules}


@dataclass
class Reading:
    labels: Annotated[
        _Texts,
        _reading(
            "The column of tags, or the 0/1 columns: repeat it, use commas, or a pattern: 'NR-*'.",
            "COLUMN",
            "--labels",
            "--label-columns",
        ),
    ] = None
    ignore: Annotated[
        _Texts, _reading("Columns to leave out.", "COLUMN", "--ignore", "--ignore-columns")
    ] = None
    labels_xml: Annotated[
        Path | None,
        _reading(
            "A Mulan file that names the labels.",
            "FILE",
            exists=True,
            dir_okay=False,
            show_default="the .xml beside an ARFF file",
        ),
    ] = None
    header: Annotated[bool | None, _reading("Without one, columns are named 0, 1, ...", None)] = (
        None
    )
    delimiter: Annotated[str | None, _reading("Between cells, or 'tab'.", "CHARACTER")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: . or ,", "MARK")] = None
    date_order: Annotated[str | None, _reading("Of 03/04/2021: DMY, MDY or YMD.", "ORDER")] = None
    encoding: Annotated[str | None, _reading("Such as cp1251.", "NAME")] = None
    sheet: Annotated[str | None, _reading("The workbook's sheet.", "NAME")] = None
    tag_separator: Annotated[str | None, _reading("Between the tags of a cell.", "TEXT")] = None

    label_values: Annotated[
        _Texts, _reading("What a label cell means: on, off or unknown. Or JSON.", "CELL=MEANING")
    ] = None
    id_column: Annotated[str | None, _reading("Rows with one id are one item.", "COLUMN")] = None
    group_column: Annotated[
        str | None, _reading("Validation keeps each group's rows together.", "COLUMN")
    ] = None
    time_column: Annotated[str | None, _reading("Validate on later rows.", "COLUMN")] = None
    weight_column: Annotated[str | None, _reading("Each row's weight.", "COLUMN")] = None

    numeric: Annotated[_Texts, _typed("numeric", "Read as numbers.")] = None
    categorical: Annotated[_Texts, _typed("categorical", "Read as categories.")] = None
    text: Annotated[_Texts, _typed("text", "Read as prose.")] = None
    date: Annotated[_Texts, _typed("date", "Read as dates or times.")] = None
    lists: Annotated[_Texts, _typed("list", "Read as several categories a cell.")] = None
    vector: Annotated[_Texts, _typed("vector", "Read as numbers of one length a cell.")] = None
    feature_types: Annotated[
        _Texts,
        Option(metavar="COLUMN=TYPE", help="The same, or JSON.", rich_help_panel="Column types"),
    ] = None

    def fields(self, file: Path | None) -> Any:
        """The client's arguments of the same meaning."""
        return {
            "label_columns": listed(self.labels) or None,
            "ignore_columns": listed(self.ignore) or None,
            "labels_xml": self.labels_xml or (None if self.labels else _mulan_file_beside(file)),
            "feature_types": self._types(),
            "header": self.header,
            "delimiter": self.delimiter,
            "decimal": self.decimal,
            "date_order": self.date_order,
            "encoding": self.encoding,
            "sheet": self.sheet,
            "tag_separator": self.tag_separator,
            "label_values": mapping("--label-values", self.label_values, "-1=unknown"),
            "id_column": self.id_column,
            "group_column": self.group_column,
            "time_column": self.time_column,
            "weight_column": self.weight_column,
        }

    def _types(self) -> dict[str, str] | None:
        columns = {
            "numeric": self.numeric,
            "categorical": self.categorical,
            "text": self.text,
            "date": self.date,
            "list": self.lists,
            "vector": self.vector,
        }
        pairs = [(name, kind) for kind, names in columns.items() for name in listed(names)]
        pairs += (mapping("--feature-types", self.feature_types, "zone=categorical") or {}).items()
        return without_conflicts("The command", pairs)


def rows_from(file: Path | None, dataset: str | None, reading: Reading) -> Any:
    """The client's arguments for rows that are in a file or a dataset."""
    if (file is None) == (dataset is None):
        fail("Give the rows as either a FILE or --dataset NAME.")
    return {"data": file, "dataset": dataset, **reading.fields(file)}


def _mulan_file_beside(data: Path | None) -> Path | None:
    stem = data and re.fullmatch(r"(.+)\.arff(\.gz|\.bz2)?", data.name, re.IGNORECASE)
    beside = data.with_name(f"{stem[1]}.xml") if data and stem else None
    return beside if beside and beside.is_file() else None
