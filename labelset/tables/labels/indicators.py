"""A column for each label, whose cells say on, off or unknown."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Ints
from labelset.errors import InvalidDataError
from labelset.messages import listing, show
from labelset.options import FileOptions
from labelset.tables.context import Context
from labelset.tables.labels.matrix import LabelMatrix, indicator_matrix
from labelset.tables.spelling import FLAGS, MISSING_NUMBER, parse_number
from labelset.tables.table import TextColumn

NOT_A_VALUE = (
    "is not a label value. Use 0/1, true/false or yes/no, and ? where it is unknown; or say what "
    "it means with `label_values`, as on, off or unknown. For shares of votes or scores, set "
    "`label_threshold=0.5`."
)


class Mark(IntEnum):
    OFF = 0
    ON = 1
    UNKNOWN = 2
    # What these mean depends on the other cells of their column.
    BLANK = 3
    MINUS_ONE = 4
    CROSS = 5


_WORDS = (
    {word: Mark(int(value)) for word, value in FLAGS.items()}
    | dict.fromkeys("yt✓✔☑✅", Mark.ON)
    | dict.fromkeys("nf☐", Mark.OFF)
    | dict.fromkeys("x✗✘❌\N{MULTIPLICATION SIGN}", Mark.CROSS)
    | dict.fromkeys(MISSING_NUMBER, Mark.UNKNOWN)
    | {"": Mark.BLANK}
)
_NUMBERS = {0.0: Mark.OFF, 1.0: Mark.ON, -1.0: Mark.MINUS_ONE}
_STATED = {"on": Mark.ON, "off": Mark.OFF, "unknown": Mark.UNKNOWN}


class Marks:
    """What a cell says: by `label_values` if that names it, else by the threshold or convention."""

    def __init__(self, options: FileOptions, decimal: str | None = None) -> None:
        self._decimal = decimal or "."
        self._threshold = options.label_threshold
        self._stated: dict[str | float, Mark] = {}
        for word, meaning in options.label_values.items():
            if not isinstance(meaning, str) or meaning not in _STATED:
                raise InvalidDataError(
                    f"`label_values` gives {show(meaning)} for {show(word)}. "
                    "Use on, off or unknown."
                )
            self._stated[self._key(word)] = _STATED[meaning]

    def __call__(self, word: str) -> Mark | None:
        key = self._key(word)
        usual = _WORDS.get(key) if isinstance(key, str) else _NUMBERS.get(key)
        if self._threshold is not None and not isinstance(key, str) and key != -1:
            usual = Mark.ON if key >= self._threshold else Mark.OFF
        return self._stated.get(key, usual)

    @property
    def has_stated(self) -> bool:
        return bool(self._stated)

    def stated(self, word: str) -> Mark | None:
        return self._stated.get(self._key(word)) if self._stated else None

    def _key(self, word: str) -> str | float:
        """One key for -1 and -1.0, and for Yes and yes."""
        word = word.strip().removesuffix("\N{VARIATION SELECTOR-16}")
        number = parse_number(word, self._decimal)
        if number is None:
            number = parse_number(word, ".")
        return word.casefold() if number is None else number


class _IndicatorColumn:
    """The marks that a column holds, and the rows of each but the commonest, OFF."""

    def __init__(self, column: TextColumn, marks: Marks, absent: str, problem: str) -> None:
        meanings = {word: marks(word) for word in column.counts}
        if stray := [word for word, mark in meanings.items() if mark is None]:
            raise column.error(stray, problem)
        lookup = np.array([*(meanings.get(w) or 0 for w in column.words), marks(absent)], np.int8)
        cells = lookup[column.codes]
        self.n_rows = len(cells)
        self.held = set(map(Mark, np.flatnonzero(np.bincount(cells)).tolist()))
        self.rows = {mark: np.flatnonzero(cells == mark) for mark in self.held - {Mark.OFF}}
        self._errors = {
            mark: column.error([word for word in meanings if meanings[word] is mark], problem)
            for mark in self.held & {Mark.MINUS_ONE, Mark.CROSS}
        }

    def settle(self, mark: Mark, meaning: Mark | None) -> None:
        """Give a doubtful mark its meaning. Without one, it is refused."""
        if mark not in self.held:
            return
        if meaning is None:
            raise self._errors[mark]
        self.held = self.held - {mark} | {meaning}
        rows = self.rows.pop(mark)
        if meaning is not Mark.OFF:
            self.rows[meaning] = np.concatenate([self.rows_of(meaning), rows])

    def rows_of(self, mark: Mark) -> Ints:
        return self.rows.get(mark, np.empty(0, np.int64))


def read_indicators(
    names: Sequence[str],
    columns: Iterable[TextColumn],
    marks: Marks,
    context: Context,
    *,
    absent: str = "",
    problem: str = NOT_A_VALUE,
) -> LabelMatrix:
    """`absent` is the word that a cell without a value stands for."""
    read = [_IndicatorColumn(column, marks, absent, problem) for column in columns]
    _settle_signs(read, context)
    _settle_blanks(names, read, context)
    on, unknown = _cells_with(Mark.ON, read), _cells_with(Mark.UNKNOWN, read)
    is_labelled = np.diff(unknown.indptr) < len(names)
    return LabelMatrix(tuple(names), on, unknown, is_labelled, from_tags=False)


def _cells_with(mark: Mark, columns: Sequence[_IndicatorColumn]) -> csr_array:
    rows = [column.rows_of(mark) for column in columns]
    places = np.arange(len(columns)).repeat(list(map(len, rows)))
    return indicator_matrix(np.concatenate(rows), places, (columns[0].n_rows, len(columns)))


def _settle_signs(columns: Sequence[_IndicatorColumn], context: Context) -> None:
    """Beside 0, -1 may mean "uncertain"; beside a tick, a cross may mean "no"."""
    any_off = any(Mark.OFF in column.held for column in columns)
    for column in columns:
        is_signed = column.held == {Mark.ON, Mark.MINUS_ONE} or not any_off
        if is_signed and Mark.MINUS_ONE in column.held and (any_off or Mark.BLANK in column.held):
            context.warn(
                "Among the labels, -1 is read as off. If it is unknown, set `label_values`."
            )
        column.settle(Mark.MINUS_ONE, Mark.OFF if is_signed else None)
        column.settle(Mark.CROSS, None if Mark.ON in column.held else Mark.ON)


def _settle_blanks(
    names: Sequence[str], columns: Sequence[_IndicatorColumn], context: Context
) -> None:
    """People who mark only what applies leave the rest blank."""
    held = set().union(*(column.held for column in columns))
    is_ticked = Mark.ON in held and Mark.OFF not in held
    ticked = []
    for name, column in zip(names, columns, strict=True):
        is_off = is_ticked or (Mark.ON in column.held and Mark.OFF not in column.held)
        if is_off and Mark.BLANK in column.held:
            ticked.append(name)
        column.settle(Mark.BLANK, Mark.OFF if is_off else Mark.UNKNOWN)
    if ticked:
        context.warn(
            f"An empty cell is read as off where a label is never marked off: {listing(ticked)}. "
            'If it means unknown, set `label_values` to {"": "unknown"}.'
        )
