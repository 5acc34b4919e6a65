"""A multipart form, split into its file and its small fields."""

from collections import defaultdict
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from app.api.intake.payload import Payload
from app.errors import InvalidRequestError
from app.limits import MIB, Limits

_MOST_PARTS = 20_000


def split_form(payload: Payload, limits: Limits) -> tuple[Path, dict[str, list[bytes]]]:
    """The part named `file`, written to disk, and the values of the others."""
    path = payload.path("upload")
    with payload.open() as body, path.open("wb") as file:
        form = _Form(file, limits)
        try:
            form.parse(body, payload.boundary or b"")
        except (FormParserError, UnicodeError):
            form.is_complete = False
    if isinstance(payload.content, Path):
        payload.content.unlink()
    if not form.is_complete:
        raise InvalidRequestError("The body is not a whole multipart/form-data message.")
    if len(form.parts.pop("file", ())) != 1:
        raise InvalidRequestError("Send exactly one file, in the form field named file.")
    return path, {name: [part.getvalue() for part in parts] for name, parts in form.parts.items()}


class _Form:
    def __init__(self, file: BinaryIO, limits: Limits) -> None:
        self.parts: defaultdict[str, list[BytesIO]] = defaultdict(list)
        self.is_complete = False
        self._file = self._target = file
        self._limits = limits
        self._header, self._value, self._name = b"", b"", ""
        self._part_count = self._field_bytes = 0

    def parse(self, body: BinaryIO, boundary: bytes) -> None:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._extend_header,
                "on_header_value": self._extend_value,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_content,
                "on_part_data": self._extend_content,
                "on_end": self._end,
            },
        )
        while chunk := body.read(MIB):
            parser.write(chunk)

    def _extend_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _extend_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._name = parse_options_header(self._value)[1].get(b"name", b"").decode()
        self._header = self._value = b""

    def _begin_content(self) -> None:
        self._part_count += 1
        if self._part_count > _MOST_PARTS:
            raise InvalidRequestError(f"A form may have at most {_MOST_PARTS:,} fields.")
        part = BytesIO()
        self.parts[self._name].append(part)
        self._target = self._file if self._name == "file" else part
        self._name = ""

    def _extend_content(self, data: bytes, start: int, end: int) -> None:
        if self._target is not self._file:
            self._field_bytes += end - start
            self._limits.check("max_body_bytes", self._field_bytes, "bytes of form fields")
        self._target.write(data[start:end])

    def _end(self) -> None:
        self.is_complete = True
