"""A job's rows in the form in which they wait for a worker."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from core.examples import Examples
from core.state import State
from labelset.tables.parsed import ParsedRows
from labelset.tables.schema import Schema

NO_EXTRA = State({}, {})

_SCHEMA = TypeAdapter(Schema)
_EXTRA = "extra/"


@dataclass(frozen=True)
class SpooledRows:
    schema: Schema
    examples: Examples
    """Rows that came without labels have none on."""
    extra: State = NO_EXTRA
    """Whatever else a task keeps for each row."""

    @classmethod
    def of(cls, dataset: ParsedRows, extra: State = NO_EXTRA) -> Self:
        if dataset.labels is None:
            dataset = replace(dataset, labels=np.zeros((len(dataset), 0), bool))
        return cls(dataset.schema, dataset.examples(), extra)

    def to_state(self) -> State:
        """Its checksum is the data's fingerprint, so plain rows must gain no key."""
        document, arrays = self.examples.to_state()
        document = _SCHEMA.dump_python(self.schema, mode="json") | document
        if self.extra is not NO_EXTRA:
            document["extra"] = self.extra.document
        return State(document, arrays | {_EXTRA + n: a for n, a in self.extra.arrays.items()})

    @classmethod
    def from_state(cls, state: State) -> Self:
        document, arrays = state
        schema = _SCHEMA.validate_python(document)
        shape = len(schema.features), len(schema.labels)
        extra = {n.removeprefix(_EXTRA): a for n, a in arrays.items() if n.startswith(_EXTRA)}
        examples = Examples.from_state(state, *shape, schema.categorical)
        return cls(schema, examples, State(document.get("extra", {}), extra))
