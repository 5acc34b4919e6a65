"""Bytes in any encoding become UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator

from app.data.context import Context
from app.errors import InvalidDataError
from app.messages import show

# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_FOR_FILES = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


def to_utf8(chunks: Iterable[bytes], context: Context) -> Iterator[bytes]:
    """In one pass: ASCII goes through, until the first other byte settles the encoding."""
    encoding, decoder, offset, held = None, None, 0, b""
    try:
        for chunk in chunks:
            if not offset:
                encoding = _announced(chunk) or _given(context.options.encoding)
            offset += len(chunk)
            if encoding is None:
                chunk, held = held + chunk, b""
                if chunk.isascii():
                    yield chunk
                    continue
                if chunk[:-3].isascii():  # the last bytes may be only part of a character
                    held = chunk[-3:]
                    yield chunk[:-3]
                    continue
                encoding = _guess(chunk, context)
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(chunk).encode()
        if decoder:
            yield decoder.decode(b"", final=True).encode()
        elif held:
            encoding = _guess(held, context)
            yield held.decode(encoding).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            offset -= len(error.object) - error.start
        raise InvalidDataError(
            f"The file is not {(encoding or '').removesuffix('-sig')} text at byte {offset:,}. "
            "Save it as UTF-8, or name its encoding with the option encoding."
        ) from None


def _announced(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows in the zero half of each Latin letter.
    even, odd = start[0:200:2], start[1:200:2]
    if odd.count(0) > len(odd) / 2 and 0 not in even:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and 0 not in odd:
        return "utf-16-be"
    return None


def _given(name: str | None) -> str | None:
    if not name:
        return None
    try:
        encoding = codecs.lookup(name).name
        if encoding not in _NOT_FOR_FILES:
            "a".encode(encoding)  # refuses codecs that are not for text, such as zlib
            return encoding
    except (LookupError, ValueError):
        pass
    raise InvalidDataError(f'The encoding {show(name)} is not known. Use a name such as "cp1251".')


def _guess(chunk: bytes, context: Context) -> str:
    first = _NOT_ASCII.search(chunk)
    if first is None or _UTF8_CHARACTER.match(chunk, first.start()):
        return "utf-8"
    context.warn(
        "The file is not UTF-8, and was read as Windows-1252. If names look wrong, set encoding."
    )
    return "cp1252"
