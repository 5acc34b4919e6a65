"""Names of models, aliases and datasets, which are also safe as file names, and of encoders."""

import re
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from labelset.errors import RequestError
from labelset.messages import show

NAME = "[a-z][a-z0-9_-]{0,63}"
REFERENCE = f"({NAME})(?:@(?:([0-9]{{1,9}})|({NAME})))?"
REVISION = f"({NAME})(?:@([0-9]{{1,9}}))?"

Name = Annotated[str, Field(pattern=f"^{NAME}$")]
# The pattern is for the schema alone: `Reference.parse` explains a mismatch better.
ReferenceText = Annotated[str, Field(json_schema_extra={"pattern": f"^{REFERENCE}$"})]
DatasetText = Annotated[str, Field(json_schema_extra={"pattern": f"^{REVISION}$"})]

_REFERENCE = re.compile(REFERENCE)


class ModelVersion(NamedTuple):
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


@dataclass(frozen=True)
class DatasetRevision:
    name: str
    revision: int

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"

    @staticmethod
    def parse(text: str) -> tuple[str, int | None]:
        """The name, and the revision if the text has one."""
        found = re.fullmatch(REVISION, text)
        if found is None:
            raise RequestError(
                f"{show(text)} does not refer to a dataset. Write name or name@3, where names "
                f"match {NAME}."
            )
        return found[1], None if found[2] is None else int(found[2])


@dataclass(frozen=True)
class EncoderId:
    name: str
    checksum: str
    """The SHA-256 of its tokenizer, its weights and what it declares."""
    revision: str | None = None
    """Its commit on Hugging Face, so that a later one there changes nothing. None for a folder."""


class Reference(NamedTuple):
    """`name`, `name@3` or `name@alias`."""

    name: str
    version: int | None = None
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        found = _REFERENCE.fullmatch(text)
        if found is None:
            raise RequestError(
                f"{show(text)} does not refer to a model. Write name, name@3 or name@alias, "
                f"where names and aliases match {NAME}."
            )
        name, version, alias = found.groups()
        return cls(name, None if version is None else int(version), alias)

    @property
    def is_bare(self) -> bool:
        return self.version is None and self.alias is None


DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2#onnx/model_quantized.onnx"


def encoder_name(given: str) -> str:
    """A model records the full name, so a later default does not change it."""
    return DEFAULT_ENCODER if given == "default" else given
