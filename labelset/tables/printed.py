"""Lists and objects as programs print them: JSON, Python, numpy, R, Spark and PostgreSQL."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

_MOST_NESTING = 16
_CLOSERS = {"[": "]", "{": "}", "(": ")"}

_LISTS = (
    "c|list|set|frozenset|tuple|array|tensor|index|dict_keys|dict_values"
    "|wrappedarray|arraybuffer|arrayseq|vector|seq"
)
_START = re.compile(rf"[\[{{(]|(?:np\.|numpy\.)?(?:{_LISTS})[(\[]", re.IGNORECASE)
_OPENER = re.compile(rf"(?:(?:np\.|numpy\.)?({_LISTS}|row)(?=[(\[]))?([\[{{(])", re.IGNORECASE)
_NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.(?:(True|False)_|\w+\()")
_R_EMPTY = re.compile(r"(?:character|integer|numeric|logical)\(0\)")
_R_INDEX = re.compile(r'^ *\[[0-9]+\] +(?=")', re.MULTILINE)

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|“[^“”]*+”|\u2018[^\u2018\u2019]*+\u2019"""
_QUOTED = re.compile(rf"([ub]?)({_STRING})(?=[\s,;|:=\]}})]|$)", re.DOTALL)
_UNQUOTED = {
    "]": re.compile(r"""[^\s,;|"'\[\]{}][^,;|\[\]{}]*+"""),
    "}": re.compile(r"""[^\s,;|"'\[\]{}][^,;|\[\]{}]*+"""),
    ")": re.compile(r"""[^\s,;|"'\[\]{}()](?:[^,;|\[\]{}()]++|\([^()]*+\))*+"""),
}
_KEY = re.compile(
    rf"""([ub]?)({_STRING})\s*+(?::|=>|=)\s*+"""
    r"""|(\w[\w .-]*+)(?:=>?|:(?=[\s"'\[{]|[01][,}]))\s*+"""
)
_GAP = re.compile(r"[\s,;|]*+")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}

_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
_INTEGER_MARK = re.compile(r"(-?[0-9]++)[.L]")  # numpy's 3. and R's 3L
_FLAGS = {"true": True, "false": False}
_NULLS = frozenset({"None", "null", "NULL", "nan", "NaN", "NA", "<NA>", "np.nan"})


class Unquoted(str):
    """An item that stood without quotes, and so may hold a separator that is not known here."""

    __slots__ = ()


def parse_printed(text: str) -> list[Any] | dict[str, Any] | None:
    """The list or object that a cell holds, with typed numbers and flags; None for other text."""
    if text.startswith(("[", "{")):
        # Many times quicker, which matters for a column of embeddings.
        with suppress(orjson.JSONDecodeError):
            parsed: list[Any] | dict[str, Any] = orjson.loads(text)
            return parsed
    return _parse(text, _typed)


def parse_spelled(text: str) -> list[Any] | dict[str, Any] | None:
    """The same, but numbers and flags stay text, as the names 1.1 and 1.10 differ."""
    return _parse(text, Unquoted)


def are_values(words: list[str]) -> bool:
    """Whether all are numbers, flags or nulls, which numpy separates by spaces alone."""
    return all(_NUMBER.fullmatch(w) or w.lower() in _FLAGS or w in _NULLS for w in words)


def _parse(text: str, read_word: Callable[[str], Any]) -> list[Any] | dict[str, Any] | None:
    text = text.strip()
    if _R_EMPTY.fullmatch(text):
        return []
    if _R_INDEX.match(text):
        text = f"[{_R_INDEX.sub('', text)}]"
    is_aside = text[:1] == "(" and _UNQUOTED[")"].fullmatch(text[1:-1])  # such as "(no genre)"
    if not _START.match(text) or (is_aside and not _is_spaced_values(text[1:-1])):
        return None
    parser = _Parser(text, read_word)
    try:
        value = parser.container(0)
    except _NotPrintedError:
        return None
    return value if parser.place == len(text) else None


class _NotPrintedError(Exception):
    pass


class _Parser:
    def __init__(self, text: str, read_word: Callable[[str], Any]) -> None:
        self._text, self._read_word, self.place = text, read_word, 0
        # Outside R, NA is as likely to be North America.
        self._nulls = _NULLS if text.startswith("c(") or '"' in text else _NULLS - {"NA"}

    def container(self, depth: int) -> list[Any] | dict[str, Any]:
        opened = self._take(_OPENER)
        if opened is None or depth > _MOST_NESTING:
            raise _NotPrintedError
        call, closer = opened[1], _CLOSERS[opened[2]]
        items: list[Any] = []
        members: dict[str, Any] = {}
        while self._take(_GAP) and not self._text.startswith(closer, self.place):
            if (call or closer == "}") and (key := self._take(_KEY)):
                name = _unquote(key[1], key[2]) if key[2] else key[3].rstrip()
                values = self._values(closer, depth)
                members[name] = values[0] if len(values) == 1 else values
            else:
                items.extend(self._values(closer, depth))
        self.place += 1
        if items and members and not call:
            raise _NotPrintedError
        # A call wraps its list, and its named arguments say no more than the type.
        if call and len(items) == 1 and isinstance(items[0], list):
            return items[0]
        return items or members or []

    def _values(self, closer: str, depth: int) -> list[Any]:
        if quoted := self._take(_QUOTED):
            return [_unquote(quoted[1], quoted[2])]
        if scalar := self._take(_NUMPY_SCALAR):
            return [self._word(scalar[1])] if scalar[1] else self._argument(depth)
        start = self.place
        if opened := _OPENER.match(self._text, start):
            aside = (
                closer != ")" and opened[0] == "(" and _UNQUOTED[")"].match(self._text, start + 1)
            )
            if not (aside and self._text.startswith(")", aside.end())):
                return [self.container(depth + 1)]
        if (found := self._take(_UNQUOTED[closer])) is None:
            raise _NotPrintedError
        text = found[0].rstrip()
        return list(map(self._word, text.split() if _is_spaced_values(text) else [text]))

    def _argument(self, depth: int) -> list[Any]:
        if depth > _MOST_NESTING:
            raise _NotPrintedError
        values = self._values(")", depth + 1)
        if not self._text.startswith(")", self.place):
            raise _NotPrintedError
        self.place += 1
        return values

    def _word(self, word: str) -> Any:
        if word in self._nulls:
            return None
        return self._read_word(marked[1] if (marked := _INTEGER_MARK.fullmatch(word)) else word)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.place):
            self.place = found.end()
        return found


def _is_spaced_values(text: str) -> bool:
    words = text.split()
    return len(words) > 1 and are_values([word for word in words if word != "..."])


def _typed(word: str) -> Any:
    if _INTEGER.fullmatch(word):
        return int(word)
    if _NUMBER.fullmatch(word) and not word.isdigit():  # 007 is a code
        return float(word)
    return _FLAGS.get(word.lower(), word)


def _unquote(prefix: str, quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    text = _ESCAPE.sub(
        lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _ESCAPED.get(m[1], m[1]),
        quoted[1:-1],
    )
    if prefix == "b":
        return text.encode("latin-1", "replace").decode(errors="replace")
    # JSON writes a rare character as two halves, which this joins.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
