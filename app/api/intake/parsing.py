"""From a payload to the request model that suits its encoding."""

from collections.abc import Callable
from typing import Any, TypeVar

from app.api.intake.multipart import split_form
from app.api.intake.payload import Payload
from app.api.schemas.rows import Rows, Upload, required_file
from labelset.errors import InvalidDataError, RequestError
from labelset.limits import Limits
from labelset.messages import show
from labelset.tables import parse_json
from labelset.validation import validate

JSON_FIELDS = frozenset(
    {"params", "feature_types", "known_labels", "rules", "thresholds", "label_values"}
)
REPEATABLE_FIELDS = frozenset({"label_columns", "ignore_columns", "keep_columns", "algorithms"})

Body = TypeVar("Body", bound=Rows)
Form = TypeVar("Form", bound=Upload)


def parse(
    payload: Payload,
    body: type[Body],
    form: type[Form],
    limits: Limits,
    read_json: Callable[[bytes, Limits], Any] = parse_json,
) -> Body | Form:
    """A field that is null, or blank in a form, counts as not given."""
    if payload.boundary is None:
        document = read_json(payload.read(), limits)
        if isinstance(document, dict) and any(value is None for value in document.values()):
            document = {name: value for name, value in document.items() if value is not None}
        return validate(body, document)
    file, parts = split_form(payload, limits)
    if not any(parts.get("dataset", ())):
        required_file(file)  # first, as a file in another field would be blamed for its content
    filled = {name: [value for value in values if value] for name, values in parts.items()}
    fields = {name: _field(name, values, limits) for name, values in filled.items() if values}
    return validate(form, {**fields, "file": file}, is_text=True)


def _field(name: str, values: list[bytes], limits: Limits) -> Any:
    if name == "algorithms":
        # Each value is a name, or JSON text for one recipe or a list of them.
        items = [_json(name, v, limits) if v[:1] in b'[{"' else _text(name, v) for v in values]
        return [each for item in items for each in (item if isinstance(item, list) else [item])]
    if name in REPEATABLE_FIELDS:
        return [_text(name, value) for value in values]
    if len(values) > 1:
        raise RequestError(f"Give the form field {show(name)} only once.")
    if name in JSON_FIELDS:
        return _json(name, values[0], limits)
    return values[0] if name == "labels_xml" else _text(name, values[0])


def _text(name: str, value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise RequestError(f"Encode the form field {show(name)} as UTF-8.") from None


def _json(name: str, value: bytes, limits: Limits) -> Any:
    try:
        return parse_json(value, limits)
    except InvalidDataError as error:
        raise RequestError(f"The form field {name} must be JSON text. {error}") from None
