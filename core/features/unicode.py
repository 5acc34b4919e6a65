"""One spelling for texts that read the same."""

import html
import re
import unicodedata
from html.entities import html5
from typing import Literal

# Combining marks are among the characters that are neither ASCII nor letters.
_LONG_RUN = re.compile(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){256}")
# Only with its semicolon, so that the &copy=1 of an address stays. It may be escaped twice.
_ENTITY = re.compile(r"&(?:amp;)?(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[a-zA-Z][a-zA-Z0-9]{1,30};)")
# Arabic stretching and vowel marks, Hebrew vowel points, the soft hyphen and direction marks.
_OPTIONAL = re.compile(
    "[\u0640\u064b-\u065f\u0670\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u00ad\u200e\u200f]"
)


def normalize(form: Literal["NFC", "NFKC"], text: str) -> str:
    """In linear time. Sorting a run of marks is quadratic, so a grapheme joiner ends a long one."""
    if len(text) > 256 and not text.isascii():
        text = _LONG_RUN.sub("\\g<0>\u034f", text)
    return unicodedata.normalize(form, text)


def simplify(text: str) -> str:
    """NFKC, with HTML entities decoded, and without marks that writers may add or leave out."""
    if "&" in text:
        text = _ENTITY.sub(_decoded, text)
    if text.isascii():
        return text
    return _OPTIONAL.sub("", normalize("NFKC", text)).replace("\u2019", "'")


def _decoded(entity: re.Match[str]) -> str:
    name = entity[1]
    if name in html5 or name.startswith("#"):
        return html.unescape(f"&{name}")
    return entity[0].replace("&amp;", "&")
