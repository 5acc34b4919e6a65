"""The verbs that train, score and check models: as a service's jobs, or on a model's file."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import labelset
from app.cli import display
from app.cli.command import document, listed
from app.cli.console import fail, note, print_json
from app.cli.jobs import follow
from app.cli.options import (
    MODEL_ENDING,
    REFERENCE_OR_FILE,
    Address,
    AsJson,
    DatasetName,
    Fitting,
    Learning,
    OptionalFile,
    Output,
    ReadingFlags,
    Scoring,
    check_model_output,
    is_file,
    name_for,
    rows_from,
    table_format,
)
from app.cli.predicting import write_rows

Model = Annotated[str, Option(help=REFERENCE_OR_FILE)]
ModelOutput = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        dir_okay=False,
        help=f"Work with no service, and write the model to this {MODEL_ENDING} file.",
    ),
]


def train(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    output: ModelOutput = None,
    name: Annotated[
        str | None,
        Option(help="The model's, in the service.", show_default="the file's or dataset's"),
    ] = None,
    calibration_dataset: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Checked rows, for the guarantees to rest on. With -o, a file."
        ),
    ] = None,
    fitting: Fitting,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Train a model on a file or a dataset."""
    rows = rows_from(file, dataset, reading)
    if output is None:
        client, name = (
            address.client(),
            name or name_for(file or Path(str(dataset).partition("@")[0])),
        )
        fields = {**rows, **fitting, "calibration_dataset": calibration_dataset}
        follow(client, client.train(**fields, name=name, wait=False), as_json)
        return
    if name is not None:
        fail("--name is for a model in a service, and -o for one in a file. Give one of them.")
    check_model_output(output, file)
    # Each run is a new process, which would otherwise encode the same texts again.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    os.environ.setdefault("LABELSET_ENCODER_CACHE", str(Path(caches, "labelset")))
    _save(
        labelset.fit(**_local(rows), **fitting, calibration_dataset=calibration_dataset),
        output,
        as_json,
    )


def calibrate(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Model,
    output: ModelOutput = None,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Make a model's confidence and guarantees rest on fresh labelled rows."""
    rows = rows_from(file, dataset, reading)
    if is_file(model) != bool(output):
        fail("Give either --model FILE with -o NEW_FILE, or a service's model with no -o.")
    if output is None:
        client = address.client()
        follow(client, client.calibrate(**rows, model=model, wait=False), as_json)
        return
    check_model_output(output, file)
    _save(labelset.load(model).calibrate(**_local(rows)), output, as_json)


def evaluate(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str | None, Option(help=f"Score this model: {REFERENCE_OR_FILE}")] = None,
    baseline: Annotated[str | None, Option(help="Another model, to compare it with.")] = None,
    algorithms: Annotated[
        list[str] | None,
        Option(
            "--algorithms",
            "--algorithm",
            metavar="NAMES",
            help='Or cross-validate these: br,pcc or {"algorithm": "cc", "params": {...}}',
        ),
    ] = None,
    folds: Annotated[int | None, Option(help="For cross-validation.", show_default="5")] = None,
    scoring: Scoring,
    learning: Learning,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Score a model on labelled rows, or find which algorithm suits them best."""
    if bool(model) == bool(algorithms):
        fail("Give either --model NAME, to score it, or --algorithms br,pcc,rcnet to compare them.")
    recipes = [recipe for text in algorithms or () for recipe in _recipes(text)] or None
    fields = {"algorithms": recipes, "folds": folds, **scoring, **learning}
    _score(model, baseline, rows_from(file, dataset, reading) | fields, as_json, address)


def compare(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str, Option(help=f"The new model: {REFERENCE_OR_FILE}")],
    baseline: Annotated[
        str | None, Option(help="The model to beat.", show_default="its name@production")
    ] = None,
    scoring: Scoring,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Score two models on the same rows, with a 95% interval for each difference."""
    if baseline is None and is_file(model):
        fail("Name the model to beat: --baseline OLD.safetensors")
    baseline = baseline or f"{model.partition('@')[0]}@production"
    _score(model, baseline, rows_from(file, dataset, reading) | scoring, as_json, address)


def audit(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    limit: Annotated[int | None, Option(help="The most rows to list.", show_default="100")] = None,
    output: Output = None,
    fitting: Fitting,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Find the rows that are probably mislabelled, and suggest their labels."""
    format = table_format(output, file) if output else None
    client = address.client()
    job = client.audit(**rows_from(file, dataset, reading), limit=limit, **fitting, wait=False)
    suspects = follow(client, job, as_json)["result"]["suspects"]
    if output and format:
        columns = ("row", "given", "suggested", "score")
        write_rows(output, format, [suspects], job["data"]["labels"], columns)
        note(f"Wrote {output}.")


def drift(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Model,
    as_json: AsJson = False,
    reading: ReadingFlags,
    address: Address,
) -> None:
    """Compare rows with a model's training rows, column by column and in predicted labels."""
    rows = rows_from(file, dataset, reading)
    if not is_file(model):
        client = address.client()
        follow(client, client.drift(**rows, model=model, wait=False), as_json)
        return
    result = labelset.load(model).drift(**_local(rows))
    print_json({"result": result}) if as_json else display.show_drift(result)


def _score(
    model: str | None, baseline: str | None, fields: Any, as_json: bool, address: Address
) -> None:
    if baseline and is_file(model) != is_file(baseline):
        fail("--model and --baseline must both be files, or both be a service's models.")
    if model is None or not is_file(model):
        client = address.client()
        job = client.evaluate(**fields, model=model, baseline=baseline, wait=False)
        follow(client, job, as_json)
        return
    other = labelset.load(baseline) if baseline else None
    result = labelset.load(model).evaluate(**_local(fields), baseline=other)
    print_json({"result": result}) if as_json else display.show_scoring(result, model, baseline)


def _local(fields: Any) -> Any:
    if fields["dataset"] is not None:
        fail("A dataset is kept by a service. Write it to a file with `labelset datasets export`.")
    return fields


def _save(model: "labelset.Model", output: Path, as_json: bool) -> None:
    model.save(output)
    (print_json if as_json else display.show_model)(model.describe())
    note(f"Wrote {output}.")


def _recipes(text: str) -> list[Any]:
    if "{" not in text:
        return listed([text])
    given = document("--algorithms", text)
    return given if isinstance(given, list) else [given]
