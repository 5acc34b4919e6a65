"""What several verbs share. A dataclass is a group of flags."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

import labelset
from app.cli.command import Flags, listed, without_conflicts
from app.cli.console import fail
from labelset.fields import DEFAULT_URL
from labelset.options import FitOptions, LearningOptions, ScoreOptions, reading_options
from labelset.writers import Format, format_of

if TYPE_CHECKING:
    from labelset import Client

MODEL_ENDING = ".safetensors"
REFERENCE = "name, name@3 or name@alias"
REFERENCE_OR_FILE = f"{REFERENCE}; or with no service, a {MODEL_ENDING} file"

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
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        dir_okay=False,
        help="Write a .csv, .xlsx, .tsv, .json, .jsonl or .parquet.",
    ),
]
Fitting = Annotated[Any, Flags(FitOptions)]
Learning = Annotated[Any, Flags(LearningOptions)]
Scoring = Annotated[Any, Flags(ScoreOptions)]
_Columns: TypeAlias = list[str] | None
_ALL_READING = reading_options("any", "labelled", "file")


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

    def client(self) -> "Client":
        return labelset.Client(self.url, self.key)


@dataclass
class ReadingFlags:
    given: Annotated[Any, Flags(_ALL_READING, "Reading the file", without=("keep_columns",))]
    numeric: Annotated[_Columns, _typed("numeric", "Read as numbers.")] = None
    categorical: Annotated[_Columns, _typed("categorical", "Read as categories.")] = None
    text: Annotated[_Columns, _typed("text", "Read as prose.")] = None
    date: Annotated[_Columns, _typed("date", "Read as dates or times.")] = None
    list: Annotated[_Columns, _typed("list", "Read as several categories a cell.")] = None
    vector: Annotated[_Columns, _typed("vector", "Read as numbers of one length a cell.")] = None

    def fields(self, file: Path | None) -> Any:
        """The keywords of the same meaning."""
        shorthands = {kind: names for kind, names in vars(self).items() if kind != "given"}
        pairs = [(name, kind) for kind, names in shorthands.items() for name in listed(names)]
        pairs += self.given.get("feature_types", {}).items()
        beside = None if "label_columns" in self.given else _mulan_file_beside(file)
        types = without_conflicts("The command", pairs) or None
        return {"labels_xml": beside, **self.given, "feature_types": types}


def rows_from(file: Path | None, dataset: str | None, reading: ReadingFlags) -> Any:
    """The keywords for rows that are in a file or a dataset."""
    if (file is None) == (dataset is None):
        fail("Give the rows as either a FILE or --dataset NAME.")
    return {"data": file, "dataset": dataset, **reading.fields(file)}


def _mulan_file_beside(data: Path | None) -> Path | None:
    stem = data and re.fullmatch(r"(.+)\.arff(\.gz|\.bz2)?", data.name, re.IGNORECASE)
    beside = data.with_name(f"{stem[1]}.xml") if data and stem else None
    return beside if beside and beside.is_file() else None


def is_file(model: str | None) -> bool:
    """Whether --model names a file. No stored model's name has a dot or a slash."""
    return model is not None and not set(model).isdisjoint("./")


def name_for(file: Path) -> str:
    """A valid name for a model, made from a file's."""
    name = re.sub("[^a-z0-9_]+", "-", file.name.partition(".")[0].lower()).strip("-")
    return (name if name[:1].isalpha() else f"model-{name}".strip("-"))[:64]


def check_output(output: Path, *others: Path | None) -> None:
    """Called before any work is done. `others` are the files that it must not overwrite."""
    for other in filter(None, others):
        is_linked = output.exists() and other.exists() and output.samefile(other)
        if is_linked or output.resolve() == other.resolve():
            fail(f"Writing {output} would overwrite {other}. Choose another file.")
    if not output.parent.is_dir():
        fail(f"Cannot write {output}: there is no folder {output.parent}.")


def table_format(output: Path, *others: Path | None) -> Format:
    check_output(output, *others)
    return format_of(output)


def check_model_output(output: Path, *others: Path | None) -> None:
    check_output(output, *others)
    if output.suffix.lower() != MODEL_ENDING:
        fail(f"A model is one file. End its name in {MODEL_ENDING}.")
