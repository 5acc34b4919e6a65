"""The verbs that manage stored models."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import labelset
from app.cli import display
from app.cli.console import fail, note, print_json
from app.cli.options import (
    MODEL_ENDING,
    REFERENCE,
    REFERENCE_OR_FILE,
    Address,
    AsJson,
    is_file,
    name_for,
)
from labelset.replies import reference

_NO_MODELS = "There are no models yet. Train one with `labelset train FILE --labels COLUMN`."

Model = Annotated[str, Argument(help=REFERENCE)]


def models(
    model: Annotated[str | None, Argument(help=REFERENCE_OR_FILE)] = None,
    *,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """List the models, or show one."""
    if model is not None:
        found = labelset.load(model).describe() if is_file(model) else address.client().model(model)
        (print_json if as_json else display.show_model)(found)
    elif as_json:
        print_json({"items": address.client().models(), "next": None})
    elif items := address.client().models():
        display.show_models(items)
    else:
        note(_NO_MODELS)


def promote(
    model: Model,
    alias: Annotated[str, Argument(help="Callers then ask for name@alias.")] = "production",
    *,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """Point an alias at a version. Promoting an earlier version rolls back."""
    client = address.client()
    found = client.model(model)
    promoted = client.promote(found, alias)
    if as_json:
        print_json(promoted)
        return
    before = found["aliases"].get(alias)
    change = "" if before in (None, found["version"]) else f" It was version {before}."
    print(f"{found['name']}@{alias} is now version {found['version']}.{change}")


def export(
    model: Model,
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, show_default=f"NAME-vN{MODEL_ENDING}")
    ] = None,
    address: Address,
) -> None:
    """Save a model as one self-contained file."""
    if output and output.suffix.lower() not in ("", MODEL_ENDING):
        fail(f"A model cannot be written as {output.suffix}. End the name in {MODEL_ENDING}.")
    client = address.client()
    found = client.model(model)
    output = output or Path(f"{found['name']}-v{found['version']}{MODEL_ENDING}")
    client.export_model(found, output)
    note(f"Wrote {output}.")


def import_(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="From `labelset export`.")],
    *,
    name: Annotated[str | None, Option(help="The model's.", show_default="the file's")] = None,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """Add an exported model, as its name's next version."""
    model = address.client().import_model(file, name or re.sub(r"-v\d+$", "", name_for(file)))
    if as_json:
        print_json(model)
    else:
        print(f"Imported {reference(model)}.")


def delete(
    model: Annotated[str, Argument(help="name@3, or a name with --all or --alias")],
    *,
    everything: Annotated[bool, Option("--all", help="Delete every version.")] = False,
    alias: Annotated[str | None, Option(help="Remove only this alias, and no version.")] = None,
    address: Address,
) -> None:
    """Delete a version, a whole model, or an alias. A version that has an alias is kept."""
    client = address.client()
    if alias is None:
        client.delete_model(model, all=everything)
        print(f"Deleted {model}.")
    elif everything or "@" in model:
        fail("To remove an alias, give only the model's name: labelset delete NAME --alias ALIAS")
    else:
        client.remove_alias(model, alias)
        print(f"Removed the alias {model}@{alias}.")


def newest_model(client: "labelset.Client") -> str:
    newest = max(client.models(), key=lambda model: model["created_at"], default=None)
    if newest is None:
        fail(_NO_MODELS)
    note(f"Using the newest model, {reference(newest)}. Choose another with --model.")
    return reference(newest)
