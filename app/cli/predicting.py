"""The verb `predict`."""

import json
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

from typer import Option

import labelset
from app.cli import display
from app.cli.command import Flags, listed
from app.cli.console import fail, note, warn
from app.cli.models import newest_model
from app.cli.options import (
    REFERENCE_OR_FILE,
    Address,
    AsJson,
    DataFile,
    Output,
    ReadingFlags,
    is_file,
    table_format,
)
from labelset.files import replacing, writing
from labelset.options import PredictOptions
from labelset.predictions import prediction_rows, to_review, with_review_column
from labelset.replies import Document
from labelset.writers import Batches, Format, json_items, prediction_table, write_table


class _Reply(NamedTuple):
    batches: Iterable[list[Any]]
    labels: Collection[str]
    rest: Document
    """The reply's other fields. Its warnings are complete only after the last batch."""


def predict(
    file: DataFile,
    *,
    model: Annotated[
        str | None, Option(help=REFERENCE_OR_FILE, show_default="the service's newest")
    ] = None,
    output: Output = None,
    keep: Annotated[
        list[str] | None,
        Option(
            "--keep",
            "--keep-columns",
            metavar="COLUMN",
            help="Columns to copy beside the predictions, or '*' for all.",
        ),
    ] = None,
    query: Annotated[Any, Flags(PredictOptions)],
    review: Annotated[
        Path | None,
        Option(
            dir_okay=False, help="Write the rows to check here: with --accept, only the others."
        ),
    ] = None,
    review_limit: Annotated[
        int | None, Option(min=1, metavar="ROWS", help="With --review: only the least sure rows.")
    ] = None,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Predict the rows of a file: a table on a terminal, and otherwise CSV."""
    format = _output_format(output, file, as_json or query.get("explain"))
    review_format = table_format(review, file, output) if review else None
    if review_limit and not review:
        fail("--review-limit shortens a review. Say where to write it: --review todo.csv.")
    kept, top_k = listed(keep), query.get("top_k")
    fields = {"keep_columns": ["*", *kept] if review else kept, **query, **reading.fields(file)}
    is_preview = output is None and format == "csv" and sys.stdout.isatty()

    if model and is_file(model):
        reply = _from_file(model, file, fields)
    else:
        client = address.client()
        fields["model"] = model or newest_model(client)
        if review is None and not is_preview and (format == "csv" or format == "json"):
            # The service writes these itself, so even the largest reply passes straight through.
            with _opened(output) as stream:
                warn(*client.predict_into(stream, file, format=format, **fields))
            _say_written(output)
            return
        rest = dict(client.predict(file, **fields))
        predictions: Any = rest.pop("predictions")
        reply = _Reply([predictions], _labels_in(predictions), rest)

    reviewer = _Reviewer(kept, top_k, review_limit)
    batches = map(reviewer.take, reply.batches) if review else reply.batches
    if is_preview:
        display.show_rows(chain.from_iterable(prediction_rows(each, top_k) for each in batches))
    elif format == "json":
        with _opened(output) as stream:
            stream.writelines(chain([b'{"predictions":['], json_items(batches)))
            stream.write(b"]," + json.dumps(reply.rest).encode()[1:])
    else:
        write_rows(output, format, prediction_table(batches, format, top_k), reply.labels)
    warn(*reply.rest["warnings"])
    _say_written(output)
    if review and review_format:
        reviewer.write(review, review_format, reply.labels)


def _from_file(path: str, file: Path, fields: Any) -> _Reply:
    model, rest = labelset.load(path), dict[str, Any](warnings=[])

    def batches() -> Iterator[list[Any]]:
        with warnings.catch_warnings(record=True) as caught:
            yield from model.predict_batches(file, **fields)
        rest["warnings"] = [str(each.message) for each in caught]

    return _Reply(batches(), model.labels, rest)


def _labels_in(predictions: Sequence[Document]) -> set[str]:
    rows = prediction_rows(
        predictions, 1 + max(len(p.get("alternatives", ())) for p in predictions)
    )
    return {tag for row in rows for cell in row.values() if isinstance(cell, list) for tag in cell}


class _Reviewer:
    """Gathers the rows to review, with all their own columns."""

    def __init__(self, kept: list[str], top_k: int | None, limit: int | None) -> None:
        self._kept, self._top_k, self._limit = {name.casefold() for name in kept}, top_k, limit
        self._doubtful: list[Document] = []
        self._first: Document = {}
        self._count = 0

    def take(self, predictions: list[Document]) -> list[Document]:
        """The same predictions, without the columns that were fetched only for the review."""
        self._first = self._first or predictions[0]
        self._count += len(predictions)
        self._doubtful += [each for each in predictions if not each.get("accepted")]
        if self._limit and len(self._doubtful) > 2 * self._limit:
            self._doubtful = self._least_sure()
        return predictions if "*" in self._kept else list(map(self._trimmed, predictions))

    def write(self, path: Path, format: Format, labels: Collection[str]) -> None:
        ordered = [self._first, *self._least_sure()]
        plain = [{k: v for k, v in each.items() if k != "explanation"} for each in ordered]
        first, *rows = with_review_column(prediction_rows(plain, self._top_k))
        write_rows(path, format, [rows], labels, list(first))
        note(f"Wrote {path}: {len(rows):,} of {self._count:,} rows to review, least sure first.")

    def _least_sure(self) -> list[Document]:
        return [self._doubtful[place] for place in to_review(self._doubtful, self._limit)]

    def _trimmed(self, prediction: Document) -> Document:
        rest = dict(prediction)
        own = {k: v for k, v in rest.pop("identifiers").items() if k.casefold() in self._kept}
        return rest | {"identifiers": own} if own else rest


def write_rows(
    output: Path | None,
    format: Format,
    batches: Batches,
    labels: Collection[str],
    columns: Sequence[str] = (),
) -> None:
    with _opened(output) as stream:
        write_table(stream, format, batches, labels, columns)


@contextmanager
def _opened(output: Path | None) -> Iterator[BinaryIO]:
    """A file takes its place only once it is whole, so a failure leaves an earlier one alone."""
    if output is None:
        yield sys.stdout.buffer
        return
    with writing(output) as path:
        is_device = path.exists() and not path.is_file()
        target = nullcontext(path) if is_device else replacing(path.resolve())
        with target as draft, draft.open("wb") as stream:
            yield stream


def _say_written(output: Path | None) -> None:
    if output:
        note(f"Wrote {output}.")


def _output_format(output: Path | None, file: Path, needs_json: bool) -> Format:
    format = table_format(output, file) if output else "csv"
    if not needs_json or format in ("json", "jsonl"):
        return format
    if output and output.suffix.lower() not in ("", ".txt"):
        fail(f"--json and --explain write JSON, not {output.suffix}. End the name in .json.")
    return "json"
