"""The verb `predict`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from app.cli import tables
from app.cli.console import fail, note, warn
from app.cli.models import newest_model
from app.cli.options import REFERENCE, Address, AsJson, DataFile, Objective, Output, Reading
from app.cli.output import Format, encode, format_of, write
from app.cli.values import document, listed, mapping
from labelset.predictions import columns_of, prediction_rows, review_order
from labelset.replies import PredictionsReply


@dataclass
class QueryOptions:
    objective: Objective = None
    top_k: Annotated[int, Option(help="Also list the next most probable sets.")] = 1
    top_labels: Annotated[
        int | None, Option(help="Also rank this many of the most probable single labels.")
    ] = None
    marginals: Annotated[bool, Option("--marginals", help="Add each label's probability.")] = False
    thresholds: Annotated[
        list[str] | None,
        Option(metavar="LABEL=P", help="Give a label from this probability; others from 0.5."),
    ] = None
    accept: Annotated[
        float | None,
        Option(metavar="SHARE", help="Mark rows as accepted, so that this share of them is right."),
    ] = None
    coverage: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add sure and possible labels that hold for this share."),
    ] = None
    allow_empty: Annotated[
        bool | None, Option(help="Whether a row may have no label.", show_default="as in training")
    ] = None
    known_labels: Annotated[
        str | None,
        Option(metavar="JSON", help="For each row, labels confirmed or rejected; or a file."),
    ] = None
    explain: Annotated[bool, Option("--explain", help="Add reasons. Implies --json.")] = False

    def fields(self) -> Any:
        return vars(self) | {
            "thresholds": mapping("--thresholds", self.thresholds, "urgent=0.2"),
            "known_labels": document("--known-labels", self.known_labels),
        }


def predict(
    file: DataFile,
    *,
    model: Annotated[str | None, Option(help=REFERENCE, show_default="the newest")] = None,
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
    query: QueryOptions,
    review: Annotated[
        Path | None,
        Option(dir_okay=False, help="With --accept: write the other rows here, to be corrected."),
    ] = None,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Predict the rows of a file: a table on a terminal, and otherwise CSV."""
    format = _output_format(output, file, as_json or query.explain)
    review_format = format_of(review, file, output) if review else None
    if review and query.accept is None:
        fail("--review lists the rows that were not accepted. Add a level: --accept 0.95.")
    client, kept = address.client(), listed(keep)
    fields = {"model": model or newest_model(client), **query.fields(), **reading.fields(file)}
    is_preview = output is None and format == "csv" and sys.stdout.isatty()

    if review is None and not is_preview and (format == "csv" or format == "json"):
        # The service writes these itself, so even the largest reply passes straight through.
        destination = output or sys.stdout.buffer
        warn(*client.predict_into(destination, file, format=format, keep_columns=kept, **fields))
        if output:
            note(f"Wrote {output}.")
        return

    reply = client.predict(file, keep_columns=["*", *kept] if review else kept, **fields)
    warn(*reply["warnings"])
    if review and review_format:
        _write_review(reply, review, review_format)
        _keep_only(reply, kept)
    rows = prediction_rows(reply["predictions"])
    if is_preview:
        tables.show_rows(rows)
        return
    content = (
        json.dumps(reply).encode() if format == "json" else encode(rows, columns_of(rows), format)
    )
    if output:
        write(output, content)
    else:
        sys.stdout.buffer.write(content)


def _output_format(output: Path | None, file: Path, needs_json: bool) -> Format:
    format = format_of(output, file) if output else "csv"
    if not needs_json or format in ("json", "jsonl"):
        return format
    if output and output.suffix.lower() not in ("", ".txt"):
        fail(f"--json and --explain write JSON, not {output.suffix}. End the name in .json.")
    return "json"


def _write_review(reply: PredictionsReply, review: Path, format: Format) -> None:
    rows = prediction_rows(reply["predictions"])
    doubtful = [rows[place] for place in review_order(reply["predictions"])]
    columns = [name for name in columns_of(rows) if name != "explanation"]
    remark = f": {len(doubtful):,} of {len(rows):,} rows to review, least sure first"
    write(review, encode(doubtful, columns, format), remark)


def _keep_only(reply: PredictionsReply, kept: list[str]) -> None:
    """Drop the columns that were fetched only for the review."""
    if "*" in kept:
        return
    wanted = {name.casefold() for name in kept}
    for prediction in reply["predictions"]:
        own = prediction.pop("identifiers")
        if wanted:
            prediction["identifiers"] = {k: v for k, v in own.items() if k.casefold() in wanted}
