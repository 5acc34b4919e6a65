"""The verbs that score models and check rows."""

from typing import Annotated, Any

from typer import Option

from app.cli.console import fail
from app.cli.jobs import follow
from app.cli.options import (
    REFERENCE,
    Address,
    Algorithm,
    AsJson,
    DatasetName,
    Fitting,
    Objective,
    OptionalFile,
    Output,
    Params,
    Reading,
    rows_from,
)
from app.cli.output import encode, format_of, write
from app.cli.values import document, listed, mapping
from labelset.predictions import columns_of


def evaluate(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str | None, Option(help=f"Score a stored model: {REFERENCE}")] = None,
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
    objective: Objective = None,
    fitting: Fitting,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Score a model on labelled rows, or find which algorithm suits them best."""
    if bool(model) == bool(algorithms):
        fail("Give either --model NAME, to score it, or --algorithms br,pcc,rcnet to compare them.")
    client = address.client()
    job = client.evaluate(
        **rows_from(file, dataset, reading),
        model=model,
        baseline=baseline,
        algorithms=[recipe for text in algorithms or () for recipe in _recipes(text)] or None,
        folds=folds,
        objective=objective,
        **fitting.fields(),
        wait=False,
    )
    follow(client, job, as_json)


def compare(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str, Option(help=f"The new model: {REFERENCE}")],
    baseline: Annotated[
        str | None, Option(help="The model to beat.", show_default="its name@production")
    ] = None,
    objective: Objective = None,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Score two models on the same rows, with a 95% interval for each difference."""
    client = address.client()
    job = client.evaluate(
        **rows_from(file, dataset, reading),
        model=model,
        baseline=baseline or f"{model.partition('@')[0]}@production",
        objective=objective,
        wait=False,
    )
    follow(client, job, as_json)


def audit(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    limit: Annotated[int | None, Option(help="The most rows to list.", show_default="100")] = None,
    output: Output = None,
    algorithm: Algorithm = None,
    params: Params = None,
    fitting: Fitting,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Find the rows that are probably mislabelled, and suggest their labels."""
    format = format_of(output, file) if output else None
    client = address.client()
    job = client.audit(
        **rows_from(file, dataset, reading),
        limit=limit,
        algorithm=algorithm,
        params=mapping("--param", params, "effort=fast"),
        **fitting.fields(),
        wait=False,
    )
    suspects = follow(client, job, as_json)["result"]["suspects"]
    if output and format:
        columns = columns_of(suspects) or ["row", "given", "suggested", "score"]
        write(output, encode(suspects, columns, format))


def drift(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str, Option(help=REFERENCE)],
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Compare rows with a model's training rows, column by column and in predicted labels."""
    client = address.client()
    job = client.drift(**rows_from(file, dataset, reading), model=model, wait=False)
    follow(client, job, as_json)


def _recipes(text: str) -> list[Any]:
    if "{" not in text:
        return listed([text])
    given = document("--algorithms", text)
    return given if isinstance(given, list) else [given]
