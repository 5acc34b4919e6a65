"""Each row's labels at one revision, found by replaying a dataset's changes.

A process keeps the ledgers that it used last and only catches up on what is new, so an answer
costs the same however many came before it.
"""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import TTLCache

from app.store.datasets import DatasetStore, damaged_file, file_of
from app.store.manifest import Change, Correction, Manifest, RowLabels, StoredPart, labels_after
from labelset.tables.schema import LABELS, UNKNOWN_LABELS

_LEDGERS: TTLCache[tuple[str, int], "Ledger"] = TTLCache(maxsize=4, ttl=900)
_LOCK = threading.Lock()


class Step(NamedTuple):
    """One revision. It has a part, a correction or both."""

    part: StoredPart | None = None
    rows: pa.Table | None = None
    """The part's, of which the ids and labels will do."""
    correction: Correction | None = None

    @property
    def change(self) -> Change:
        change = self.correction or self.part
        assert change is not None
        return change


def rank(name: str, id: str) -> int:
    """A row's place in the dataset's one random order, which no other row changes."""
    return int.from_bytes(blake2b(id.encode(), digest_size=6, key=name.encode()).digest())


class Ledger:
    def __init__(self, name: str, id_column: str | None) -> None:
        self.name, self.id_column = name, id_column
        self.last: Change | None = None
        self.rows: dict[str | int, RowLabels | None] = {}
        """In the order of the stored rows. A row without an id has a number."""
        self.counts, self.unknown_counts = Counter[str](), Counter[str]()
        self.unlabelled = 0
        self.pool: dict[str | int, int] = {}
        """The rank of each row that came without labels."""
        self.answered: set[str | int] = set()
        """Those of the pool that have labels by now."""
        self.skipped: set[tuple[str, str | None]] = set()
        self.drawn = 0
        self.features: tuple[pa.Table, dict[str | int, int]] | None = None
        """The stored rows, and each id's place among them."""
        self.order: list[str] | None = None
        """The ids by rank. Both are filled when first needed, and dropped when rows are added."""

    @property
    def revision(self) -> int:
        return self.last.revision if self.last else 0

    def apply(self, step: Step) -> None:
        self.last, self.drawn = step.change, step.change.drawn
        if step.part and (step.part.renamed or step.part.unknown_before):
            self._relabel(step.part.renamed, tuple(step.part.unknown_before))
        if step.rows is not None:
            self._add(step.rows)
        if correction := step.correction:
            for id, labels in correction.labels.items():
                self._set(id, labels)
            self.skipped.update(correction.skipped)
            self.skipped.difference_update(correction.unskipped)

    def settle(self, part: StoredPart, correction: Correction | None, manifest: Manifest) -> None:
        """Complete the revision that was just applied, which follows the manifest's last."""
        listed = labels_after(part, manifest.labels())
        part.new_labels += [label for label, n in self.counts.items() if n and label not in listed]
        if not (manifest.is_locked() if part.locked is None else part.locked):
            undeclared = (label for label, text in listed.items() if text is None)
            part.unused_labels = [label for label in undeclared if not self.counts[label]]
        for change in filter(None, (part, correction)):
            change.total_rows, change.total_unlabelled = len(self.rows), self.unlabelled

    def unfair(self) -> set[str | int]:
        """The labelled rows that are no fair sample, as a model or a person chose them.

        Random rows are offered in the order of their ranks, so those up to the last one drawn are
        a random sample of the pool. That includes any that were asked about earlier for being
        hard: without them the sample would be too easy.
        """
        return {id for id in self.answered if self.unlabelled and self.pool[id] > self.drawn}

    def _add(self, table: pa.Table) -> None:
        self.features = self.order = None
        ids = table[self.id_column].to_pylist() if self.id_column else [None] * len(table)
        for id, labels in zip(ids, row_labels(table), strict=True):
            if id is None:
                id = len(self.rows)
            elif labels is None:
                self.pool[id] = rank(self.name, id)
            self._set(id, labels)
            self.rows[id] = self.rows.pop(id)  # a row that replaces another comes last

    def _set(self, id: str | int, labels: RowLabels | None) -> None:
        before = self.rows.get(id, RowLabels(()))
        self.rows[id] = labels
        self.unlabelled += (labels is None) - (before is None)
        if id in self.pool:
            (self.answered.add if labels else self.answered.discard)(id)
        self._count(before, -1)
        self._count(labels, 1)

    def _count(self, labels: RowLabels | None, rows: int) -> None:
        for label in labels.on if labels else ():
            self.counts[label] += rows
        for label in labels.unknown if labels else ():
            self.unknown_counts[label] += rows

    def _relabel(self, renamed: Mapping[str, str | None], added: tuple[str, ...]) -> None:
        def spelled(labels: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(filter(None, (renamed.get(n, n) for n in labels))))

        @cache
        def changed(labels: RowLabels) -> RowLabels:
            on, unknown = spelled(labels.on), dict.fromkeys(spelled(labels.unknown) + added)
            return RowLabels(on, tuple(label for label in unknown if label not in on))

        self.rows = {id: labels and changed(labels) for id, labels in self.rows.items()}
        self.counts, self.unknown_counts = Counter(), Counter()
        for labels, rows in Counter(self.rows.values()).items():
            self._count(labels, rows)
        self.skipped = {(id, n and (renamed.get(n) or n)) for id, n in self.skipped}


def row_labels(table: pa.Table) -> Iterator[RowLabels | None]:
    has_unknown = UNKNOWN_LABELS in table.column_names
    unknowns = table[UNKNOWN_LABELS].to_pylist() if has_unknown else [()] * len(table)
    shared = cache(RowLabels)  # most rows repeat a few sets
    for on, unknown in zip(table[LABELS].to_pylist(), unknowns, strict=True):
        yield None if on is None else shared(tuple(on), tuple(unknown or ()))


def read_part(
    store: DatasetStore,
    name: str,
    manifest: Manifest,
    part: StoredPart,
    columns: list[str] | None = None,
) -> pa.Table:
    with store.reading(name, manifest, file_of(part)) as path:
        try:
            return pq.ParquetFile(path, page_checksum_verification=True).read(columns)
        except (pa.ArrowInvalid, OSError):
            raise damaged_file(name, file_of(part)) from None


def steps(
    store: DatasetStore, name: str, manifest: Manifest, after: int, until: int
) -> Iterator[Step]:
    columns = [*filter(None, [manifest.id_column]), LABELS, UNKNOWN_LABELS]
    parts = {part.revision: part for part in manifest.parts}
    corrections = {each.revision: each for each in store.corrections(name, manifest, after)}
    for revision in range(after + 1, until + 1):
        part = parts.get(revision)
        rows = read_part(store, name, manifest, part, columns) if part and part.bytes else None
        yield Step(part, rows, corrections.get(revision))


@contextmanager
def open_ledger(
    store: DatasetStore, name: str, manifest: Manifest, revision: int | None = None
) -> Iterator[Ledger]:
    """Nobody else has it meanwhile. A step may be applied to it ahead of its commit."""
    key, revision = (manifest.folder, manifest.erasures), revision or manifest.latest.revision
    with _LOCK:
        ledger = _LEDGERS.pop(key, None)
    # The step that was applied last may never have been committed.
    if not (ledger and ledger.last and ledger.revision <= revision) or not store.has(
        name, manifest, ledger.last
    ):
        ledger = Ledger(name, manifest.id_column)
    for step in steps(store, name, manifest, ledger.revision, revision):
        ledger.apply(step)
    try:
        yield ledger
    finally:
        with _LOCK:
            _LEDGERS[key] = ledger


def changes_more_than_rows(part: StoredPart) -> bool:
    """Otherwise a correction needs no part beside it, and the manifest does not grow."""
    return bool(
        part.model_dump(exclude_defaults=True).keys() - {*Change.model_fields, "total_memory"}
    )
