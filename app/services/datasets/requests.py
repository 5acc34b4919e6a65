"""What requests about a dataset may say. Nothing here loads Arrow."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from labelset.documented import DocumentedRequest
from labelset.names import ReferenceText
from labelset.options import RuleSpec


def _as_text(id: object) -> object:
    return str(id) if type(id) is int else id


RowId = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | int)]
Reviewer = Annotated[str, Field(min_length=1, max_length=64)]


class LabelChanges(DocumentedRequest):
    """They take effect in this order: remove and rename, add, lock."""

    add: dict[str, str] = Field(default_factory=dict)
    """Labels, each with a description or "". A new one is unknown in the earlier rows."""
    rename: dict[str, str] = Field(default_factory=dict)
    """From old to new. Onto a label that exists, or several onto one, it merges."""
    remove: list[str] = Field(default_factory=list)
    locked: bool | None = None
    """Whether rows with other labels are refused."""


class ErasureRequest(DocumentedRequest):
    ids: list[RowId] = Field(min_length=1)


class NextOptions(DocumentedRequest, strict=False):
    model: ReferenceText | None = None
    """That suggests labels and picks informative rows. By default, the dataset's draft."""
    limit: int = Field(10, ge=1, le=1000)
    reviewer: Reviewer | None = None
    """Any name. The rows are then held for that person, and nobody else is given them."""
    label: str | None = None
    """Ask about this label alone, in the labelled rows where it is unknown."""


class SuggestionOptions(DocumentedRequest):
    id: RowId
    model: ReferenceText | None = None
    """By default, the dataset's draft."""
    known_labels: dict[str, bool] = Field(default_factory=dict)
    """The labels that are confirmed (true) or rejected (false)."""


class Answer(DocumentedRequest):
    id: RowId
    labels: list[str] | None = None
    """The row's labels. null takes an answer or a skip back."""
    was: list[str] | None = None
    """The labels that this replaces; null if there were none. If the row has others: 409."""
    label: str | None = None
    """`labels` and `was` speak of this label alone: each is [], or holds just it."""
    skip: bool = False
    """Leave the row as it is, and do not offer it again."""
    reviewer: Reviewer | None = None
    """A row whose answer is taken back is this person's next."""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.labels is not None) if self.skip else "labels" not in self.model_fields_set:
            raise ValueError("give either labels or skip")
        if self.label is not None and {*(self.labels or ()), *(self.was or ())} - {self.label}:
            raise ValueError("with label, labels and was can hold no other")
        return self


class DraftOptions(DocumentedRequest):
    """Those that are given are remembered."""

    encoder: str | None = None
    """As for training."""
    rules: RuleSpec | None = None
    """As for training."""
