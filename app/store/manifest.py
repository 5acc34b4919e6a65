"""What a dataset's manifest records. These models are stored, so a new field needs a default.

A revision is a part, a correction, or one of each. Parts stay in the manifest. Corrections may
come by the thousand, so all but the latest few move out into pages.
"""

import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from labelset.options import FeatureType

FORMAT: Final = 2

File = Annotated[str, Field(pattern="^([0-9]+/[0-9a-f]+[.][a-z]+)?$")]
"""Below the dataset's folder."""


class RowLabels(NamedTuple):
    """A row of which no label is known has None in place of this."""

    on: tuple[str, ...]
    unknown: tuple[str, ...] = ()


class Change(BaseModel):
    """What made a revision. Only erasure ever alters it."""

    revision: int = 0
    added_at: datetime
    total_rows: int = 0
    """Of the revision, without the rows that have been replaced."""
    total_unlabelled: int = 0
    drawn: int = 0
    """The manifest's, at the time."""
    key: str | None = None
    request: str | None = None
    """With `key`, digests of an Idempotency-Key and of what was sent with it."""


class StoredPart(Change):
    """Added rows, or a change to the list of labels or to the columns' types."""

    bytes: int = 0
    """0 if it has no rows, and so no file."""
    file: File = ""
    """In format 1 it is named after its revision."""
    total_memory: int = 0
    """An estimate of the bytes that the revision's rows take when read. Format 1 has none."""
    columns: dict[str, FeatureType | None] = {}
    """The types that it settled or changed."""
    feature_types: dict[str, FeatureType] = {}
    """Those that it declared."""

    # In the order in which they take effect
    renamed: dict[str, str | None] = {}
    """A label is removed by renaming it to None."""
    new_labels: list[str] = []
    unknown_before: list[str] = []
    """Those of the new labels that are unknown in the earlier rows, rather than off."""
    descriptions: dict[str, str] = {}
    """The labels that it declared."""
    unused_labels: list[str] = []
    """No row has them any more."""
    locked: bool | None = None


class Correction(Change):
    labels: dict[str, RowLabels | None] = {}
    """By id."""
    skipped: list[tuple[str, str | None]] = []
    """Ids, each with the label that was asked about, or None for all."""
    unskipped: list[tuple[str, str | None]] = []


class ManifestPage(Change):
    """A file of corrections, with the totals of its last."""

    file: File
    bytes: int


class IdRun(NamedTuple):
    """Sorted hashes of ids, by which an addition is counted without reading earlier rows.

    Each run is over twice as long as the next, as in a log-structured merge tree: a lookup
    searches O(log n) runs, and an id is rewritten O(log n) times in its life.
    """

    key: str
    size: int


Reason = Literal["random", "informative"]


class Lease(BaseModel):
    """The rows that are held for one reviewer."""

    rows: dict[str, Reason] = {}
    label: str | None = None
    until: datetime


class CurvePoint(BaseModel, use_attribute_docstrings=True):
    revision: int
    labelled: int
    fair: int
    micro_f1: float | None = None
    """Held out, on the fair rows. The scores are null while those are too few."""
    exact_match: float | None = None
    accepted: dict[str, float] | None = None
    """For a few levels of `accept`, the share of rows that would need no review."""


class Draft(BaseModel):
    """The model that is retrained as answers come."""

    options: dict[str, Any] = {}
    file: File = ""
    curve: list[CurvePoint] = []
    """The last point is that of the file."""


class Manifest(BaseModel):
    format: Literal[1, 2]
    folder: str = Field(pattern="^[0-9a-f]+$")
    """New each time that the name is made, so that a reader never mixes two datasets' parts."""
    columns: dict[str, FeatureType | None] = {}
    feature_types: dict[str, FeatureType] = {}
    """These two are what the parts start from: see `types` and `declared_types`."""
    roles: dict[str, str] = {}
    """The id, group, time and weight columns, by the name of their option."""
    is_sparse: bool = False
    """Whether it has sparse features beside `columns`, which may differ from part to part."""
    ignored: list[str] = []
    label_columns: list[str] = []
    """Like `ignored`, as the first rows had them."""
    parts: list[StoredPart] = []
    pages: list[ManifestPage] = []
    corrections: list[Correction] = []
    """Those after the pages."""

    # What the next addition is checked against. No revision depends on the fields from here on.
    ids: list[IdRun] = []
    blank: list[str] = []
    """The columns that have held no value yet."""
    vector_sizes: dict[str, int] = {}
    date_orders: dict[str, str] = {}
    has_fragile_ids: bool = False
    """Whether a spreadsheet would change some id, as it does 007."""
    last_number: int | None = None
    """Of the ids that the dataset gave out, if its first rows had none."""

    drawn: int = 0
    """The rank of the last row that was offered at random: see `ledger.rank`."""
    leases: dict[str, Lease] = {}
    draft: Draft = Field(default_factory=Draft)
    erasures: int = 0
    garbage: list[str] = []
    """Files to delete. They are listed until that is known to be done, so no kill leaves one."""

    stored: bytes | None = Field(None, exclude=True)
    """What this was read from, which a commit expects to replace."""

    @model_validator(mode="after")
    def _number_parts(self) -> Self:
        """Format 1 has nothing but parts, and does not number them."""
        for number, part in enumerate(self.parts, start=1):
            part.revision = part.revision or number
        return self

    @classmethod
    def new(cls) -> "Manifest":
        return cls(format=FORMAT, folder=secrets.token_hex(8))

    @property
    def id_column(self) -> str | None:
        return self.roles.get("id_column")

    @property
    def not_features(self) -> list[str]:
        return [column for option, column in self.roles.items() if option != "time_column"]

    @property
    def latest(self) -> Change:
        ends = (*self.parts[-1:], *self.pages[-1:], *self.corrections[-1:])
        return max(ends, key=lambda end: end.revision, default=Change(added_at=datetime.now(UTC)))

    def next_part(self) -> StoredPart:
        """One that changes nothing yet."""
        return StoredPart(
            revision=self.latest.revision + 1,
            added_at=datetime.now(UTC),
            total_rows=self.latest.total_rows,
            total_unlabelled=self.latest.total_unlabelled,
            drawn=self.drawn,
            total_memory=self.parts[-1].total_memory if self.parts else 0,
        )

    def parts_of(self, revision: int | None) -> list[StoredPart]:
        return [part for part in self.parts if revision is None or part.revision <= revision]

    def size(self, revision: int | None = None) -> int:
        files: list[StoredPart | ManifestPage] = [*self.parts, *self.pages]
        return sum(each.bytes for each in files if revision is None or each.revision <= revision)

    def labels(self, revision: int | None = None) -> dict[str, str | None]:
        """In order, each with its description, or None if it was never declared."""
        labels: dict[str, str | None] = {}
        for part in self.parts_of(revision):
            labels = labels_after(part, labels)
        return labels

    def descriptions(self, revision: int | None = None) -> dict[str, str]:
        return {label: text for label, text in self.labels(revision).items() if text is not None}

    def is_locked(self, revision: int | None = None) -> bool:
        return next(
            (p.locked for p in self.parts_of(revision)[::-1] if p.locked is not None), False
        )

    def types(self, revision: int | None = None) -> dict[str, FeatureType | None]:
        parts = self.parts_of(revision)
        return self.columns | {n: kind for part in parts for n, kind in part.columns.items()}

    def declared_types(self, revision: int | None = None) -> dict[str, FeatureType]:
        parts = self.parts_of(revision)
        return self.feature_types | {n: t for part in parts for n, t in part.feature_types.items()}


def labels_after(part: StoredPart, labels: dict[str, str | None]) -> dict[str, str | None]:
    """Changes `labels`, or gives another. A merged label keeps its own description, if any."""
    if part.renamed:
        before, labels = labels, {}
        for old, text in before.items():
            if (new := part.renamed.get(old, old)) is not None:
                texts = (text, labels.get(new)) if new == old else (labels.get(new), text)
                labels[new] = texts[0] or texts[1] or ("" if "" in texts else None)
    for label in part.new_labels:
        labels.setdefault(label)
    labels.update(part.descriptions)
    for label in part.unused_labels:
        labels.pop(label, None)
    return labels
