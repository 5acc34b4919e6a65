"""What all tasks share. These models are stored with each job, so a new field needs a default."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, cast

from pydantic import BaseModel

from app.jobs.spool import Spool
from app.jobs.tasks import Plan, TaskResult
from app.services.tasks.spooled_rows import SpooledRows
from app.serving.workspace import Workspace
from core.examples import Examples
from core.frame import Column, Texts
from core.monitor import Monitor
from core.state import Arrays, State
from labelset.encoders import embed
from labelset.model_file import ModelFile
from labelset.names import DatasetRevision, EncoderId, ModelVersion
from labelset.tables.parsed import DataSummary
from labelset.tables.schema import Schema

JobKind = Literal["train", "evaluate", "audit", "drift", "calibrate"]


class StagedData(BaseModel):
    """What is known of a job's rows before it starts."""

    data: DataSummary
    fingerprint: str
    warnings: list[str]
    memory: int = 0
    """The estimated peak bytes of one fit, which bounds how many may run side by side."""
    dataset: DatasetRevision | None = None
    resolved: dict[str, str] = {}
    """What each reference in the request meant at the time."""


class JobInput:
    """A job's rows in the worker, read once for all of the parts that it runs."""

    def __init__(self, workspace: Workspace, staged: StagedData, spool: Spool) -> None:
        self.workspace, self.staged = workspace, staged
        self._spool, self._lock = spool, threading.RLock()
        self._rows: SpooledRows | None = None
        self._embedded: Examples | None = None

    @property
    def rows(self) -> SpooledRows:
        with self._lock:
            self._rows = self._rows or SpooledRows.from_state(self._spool.read_examples())
            return self._rows

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    def examples(self, encoder: EncoderId | None) -> Examples:
        """With the encoder's vectors for their texts."""
        if encoder is None:
            return self.rows.examples
        with self._lock:
            if self._embedded is None:
                self._embedded = replace(self.rows.examples, typed=self._embed(encoder))
            return self._embedded

    def _embed(self, encoder: EncoderId) -> dict[int, Column]:
        """Vectors cost more than many fits, so other workers and attempts find them spooled."""
        frame = self.rows.examples.frame
        if (saved := self._spool.load("vectors")) is None:
            typed = embed(frame, encoder, self.workspace.settings.encoders).typed.items()
            vectors = {str(p): c.embeddings for p, c in typed if isinstance(c, Texts)}
            saved = State({}, cast(Arrays, vectors))
            with self.workspace.store.lock("embeddings"):  # a blob takes one writer at a time
                self._spool.save("vectors", saved)
        return {
            p: Texts(c.strings, saved.arrays[str(p)]) if isinstance(c, Texts) else c
            for p, c in frame.typed.items()
        }


class TaskSpec(BaseModel):
    job_kind: ClassVar[JobKind]
    adds_version: ClassVar[bool] = False

    @property
    def subject(self) -> str | None:
        """The name of the model that is made or examined."""
        return None

    @property
    def algorithms(self) -> list[str]:
        return []

    @property
    def plan(self) -> Plan:
        return Plan()

    def run_part(self, job: JobInput, part: int, monitor: Monitor) -> State:
        """Only for a task whose plan has parts."""
        raise NotImplementedError

    @abstractmethod
    def finish(self, job: JobInput, parts: Sequence[State], monitor: Monitor) -> TaskResult: ...


class ModelTask(TaskSpec):
    """A task on a stored model."""

    kind: str
    model: ModelVersion

    @property
    def subject(self) -> str:
        return self.model.name

    def load(self, job: JobInput) -> tuple[ModelFile, Examples]:
        """The model, and the job's rows as it reads them."""
        file = job.workspace.store.models.load(self.model)
        return file, job.examples(file.card.encoder)
