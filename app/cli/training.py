"""The verbs that add a version to a model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from app.cli.jobs import follow
from app.cli.options import (
    REFERENCE,
    Address,
    Algorithm,
    AsJson,
    DatasetName,
    Fitting,
    OptionalFile,
    Params,
    Reading,
    rows_from,
)
from app.cli.values import mapping, name_for


def train(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    name: Annotated[
        str | None, Option(help="The model's.", show_default="the file's or dataset's")
    ] = None,
    algorithm: Algorithm = None,
    params: Params = None,
    fitting: Fitting,
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Train a model on a file or a dataset."""
    client = address.client()
    job = client.train(
        **rows_from(file, dataset, reading),
        name=name or name_for(file or Path(str(dataset).partition("@")[0])),
        algorithm=algorithm,
        params=mapping("--param", params, "order_iterations=100"),
        **fitting.fields(),
        wait=False,
    )
    follow(client, job, as_json)


def calibrate(
    file: OptionalFile = None,
    *,
    dataset: DatasetName = None,
    model: Annotated[str, Option(help=REFERENCE)],
    as_json: AsJson = False,
    reading: Reading,
    address: Address,
) -> None:
    """Add a version whose confidence and guarantees rest on fresh labelled rows."""
    client = address.client()
    job = client.calibrate(**rows_from(file, dataset, reading), model=model, wait=False)
    follow(client, job, as_json)
