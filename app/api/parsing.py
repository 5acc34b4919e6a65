"""From a request's bytes to its fields. The pools' processes run this too, without FastAPI."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import orjson
from python_multipart import FormParser
from python_multipart.exceptions import FileError, FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from labelset.errors import InvalidDataError, RequestError
from labelset.limits import MIB, Limits
from labelset.messages import show
from labelset.options import Shape, shape_of
from labelset.sources import FeaturesBody, RowsForm, required_file
from labelset.tables import parse_json
from labelset.validation import validate

# Parsing this much JSON takes about a millisecond.
SMALL_BYTES = 64 * 1024
MOST_IN_MEMORY = 4 * MIB

Content = bytes | Path


@dataclass(frozen=True)
class Payload:
    content: Content
    place: str | Path
    """Of the folder for whatever this request must put on disk; created on first need."""
    boundary: bytes | None = None
    """Of a multipart form. Anything else is read as JSON."""
    charset: str | None = None
    """Of a form's fields, if the request declares one."""

    @property
    def is_small(self) -> bool:
        return isinstance(self.content, bytes) and len(self.content) <= SMALL_BYTES

    @property
    def folder(self) -> Path:
        return Path(self.place)

    def open(self) -> BinaryIO:
        return self.content.open("rb") if isinstance(self.content, Path) else BytesIO(self.content)

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    def path(self, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    async def discard(self) -> None:
        if self.folder.exists():
            await asyncio.to_thread(shutil.rmtree, self.folder, ignore_errors=True)


def append(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(chunks)


def stream(file: BinaryIO) -> Iterator[bytes]:
    """Takes an open file, which stays readable after its folder has been discarded."""
    with file:
        while chunk := file.read(MIB // 4):
            yield chunk


Body = TypeVar("Body", bound=FeaturesBody)
Form = TypeVar("Form", bound=RowsForm)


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
    fields = {name: _field(form, name, given, limits) for name, given in filled.items() if given}
    return validate(form, {**fields, "file": file}, is_text=True)


def field_shape(form: type[RowsForm], name: str) -> Shape:
    declared = form.model_fields.get(name)
    return "names" if name == "algorithms" else shape_of(declared.annotation if declared else str)


def _field(form: type[RowsForm], name: str, values: list[bytes], limits: Limits) -> Any:
    if name == "algorithms":
        # Each value is a name, or JSON text for one recipe or a list of them.
        items = [_json(name, v, limits) if v[:1] in b'[{"' else _text(name, v) for v in values]
        return [each for item in items for each in (item if isinstance(item, list) else [item])]
    if (shape := field_shape(form, name)) == "names":
        return [_text(name, value) for value in values]
    if len(values) > 1:
        raise RequestError(f"Give the form field {show(name)} only once.")
    if shape in ("mapping", "document"):
        return _json(name, values[0], limits)
    return values[0] if shape == "file" else _text(name, values[0])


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


_MOST_PARTS = 20_000
# HTTP libraries declare these without a look at the file, and the readers recognise them anyway.
_DEFAULT_CHARSETS = ("utf-8", "utf8", "us-ascii", "iso-8859-1")


def split_form(payload: Payload, limits: Limits) -> tuple[Path | None, dict[str, list[bytes]]]:
    """The part named `file`, if any, on disk, and the values of the others, with text as UTF-8."""
    form = _Form(payload.path("upload"), limits)
    parser = FormParser(
        "multipart/form-data",
        form.add,
        form.add,
        form.end,
        payload.boundary,
        config={
            "UPLOAD_DIR": str(payload.folder),
            "UPLOAD_DELETE_TMP": False,
            "MAX_FIELD_SIZE": limits.max_body_bytes,
        },
    )
    try:
        with payload.open() as body:
            while chunk := body.read(MIB):
                parser.write(chunk)
    except FileError as error:
        raise (error.__context__ or error) from None  # such as a full disk
    except (FormParserError, UnicodeError) as error:
        if "maximum size of" in str(error):
            limits.check("max_body_bytes", limits.max_body_bytes + 1, "or more bytes in a field")
        form.is_complete = False
    if isinstance(payload.content, Path):
        payload.content.unlink()
    if not form.is_complete:
        raise RequestError("The body is not a whole multipart/form-data message.")
    if form.file_count > 1:
        raise RequestError("Send exactly one file, in the form field named file.")
    return form.file if form.file_count else None, form.values(payload.charset)


class _Form:
    def __init__(self, file: Path, limits: Limits) -> None:
        self.file, self.file_count, self.is_complete = file, 0, False
        self._limits = limits
        self._fields: list[tuple[Field | File, bytes]] = []
        self._part_count = self._field_bytes = 0
        self._file_charset: str | None = None

    def add(self, part: Field | File) -> None:
        self._part_count += 1
        if self._part_count > _MOST_PARTS:
            raise RequestError(f"A form may have at most {_MOST_PARTS:,} fields.")
        if part.field_name != b"file":
            self._field_bytes += _size(part)
            self._limits.check("max_body_bytes", self._field_bytes, "bytes of form fields")
            self._fields.append((part, _content(part)))
            return
        if not _size(part) and not getattr(part, "file_name", None):
            return  # a browser sends this when no file was chosen
        self.file_count += 1
        self._file_charset = _charset(part)
        if isinstance(part, File) and part.actual_file_name:
            part.close()
            Path(os.fsdecode(part.actual_file_name)).replace(self.file)
        else:
            self.file.write_bytes(_content(part))

    def end(self) -> None:
        self.is_complete = True

    def values(self, charset: str | None) -> dict[str, list[bytes]]:
        """A field's charset is its own, or the form's `_charset_` (RFC 7578), or the request's."""
        for part, content in self._fields:
            if part.field_name == b"_charset_":
                charset = content.decode("latin-1")
        values = defaultdict(list)
        for part, content in self._fields:
            name = (part.field_name or b"").decode(errors="replace")
            if name != "labels_xml":  # XML states its own encoding
                content = _as_utf8(name, content, _charset(part) or charset)
            values[name].append(content)
        values.pop("_charset_", None)
        declared = self._file_charset
        if declared and declared not in _DEFAULT_CHARSETS and not any(values.get("encoding", ())):
            values["encoding"] = [declared.encode()]
        return dict(values)


def _size(part: Field | File) -> int:
    return part.size if isinstance(part, File) else len(part.value or b"")


def _content(part: Field | File) -> bytes:
    if isinstance(part, Field):
        return part.value or b""
    with part.file_object as file:
        file.seek(0)
        return file.read()


def _charset(part: Field | File) -> str | None:
    charset = parse_options_header(part.content_type)[1].get(b"charset", b"").lower()
    return None if charset in (b"", b"binary") else charset.decode("latin-1")


def _as_utf8(name: str, content: bytes, charset: str | None) -> bytes:
    try:
        return content.decode(charset).encode() if charset else content
    except (LookupError, ValueError):
        raise RequestError(
            f"The form field {show(name)} is not text in its declared charset, {show(charset)}. "
            "Encode it as UTF-8."
        ) from None


# It has no wheel for Python 3.14, and is not installed there.
_HAS_SIMDJSON = find_spec("simdjson") is not None
# Beyond this, a whole number that codes a category would change on its way through a float.
_LARGEST_EXACT = 2.0**53


def parse_with_matrix(raw: bytes, limits: Limits) -> Any:
    """As `parse_json`, but a large rectangle of numbers in `features` becomes an array.

    That is twice as quick. Anything else, every error included, is left to `parse_json`.
    """
    if _HAS_SIMDJSON and len(raw) > SMALL_BYTES and (split := _split(raw)) is not None:
        matrix, rest = split
        return {**parse_json(rest, limits), "features": matrix}
    return parse_json(raw, limits)


def _split(raw: bytes) -> tuple[np.ndarray, bytes] | None:
    """The matrix, and the JSON text of the other fields."""
    import simdjson

    try:
        document: Any = simdjson.Parser().parse(raw)
        rows, names = document["features"], list(document)
        numbers = np.frombuffer(rows.as_buffer(of_type="d"))
        (width,) = set(map(len, rows))
        others = {name: document[name] for name in names if name != "features"}
        rest = orjson.dumps(others, default=lambda value: orjson.Fragment(value.mini))
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return None
    # `as_buffer` would flatten deeper arrays, and of a repeated key it reads the first.
    is_flat = raw.count(b"[") == 1 + len(rows) + rest.count(b"[")
    if not (is_flat and width and numbers.size == len(rows) * width):
        return None
    if len(names) != len(others) + 1 or max(numbers.max(), -numbers.min()) >= _LARGEST_EXACT:
        return None
    return numbers.reshape(len(rows), width), rest
