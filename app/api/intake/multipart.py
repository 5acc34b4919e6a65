"""A multipart form, split into its file and its small fields."""

import os
from collections import defaultdict
from pathlib import Path

from python_multipart import FormParser
from python_multipart.exceptions import FileError, FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from app.api.intake.payload import Payload
from labelset.errors import RequestError
from labelset.limits import MIB, Limits
from labelset.messages import show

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
