"""What all tasks share. These models are stored with each job, so a new field needs a default."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import BaseModel

from app.data.dataset import Schema
from app.data.summary import DataSummary
from app.jobs.spool import Spool
from app.jobs.tasks import Plan, TaskResult
from app.services.tasks.spooled_rows import SpooledRows
from app.serving.workspace import Workspace
from core.examples import Examples
from core.monitor import Monitor
from core.state import State

JobKind = Literal["train", "evaluate", "audit", "drift", "calibrate"]


class StagedData(BaseModel):
    """What is known of a job's rows before it starts."""

    data: DataSummary
    fingerprint: str
    warnings: list[str]
    memory: int = 0
    """The estimated peak bytes of one fit, which bounds how many may run side by side."""
    resolved: dict[str, str] = {}
    """What each reference in the request meant at the time."""


class JobInput:
    """A job's rows in the worker, read once for all of the parts that it runs."""

    def __init__(self, workspace: Workspace, staged: StagedData, spool: Spool) -> None:
        self.workspace, self.staged = workspace, staged
        self._spool, self._lock = spool, threading.Lock()
        self._rows: SpooledRows | None = None

    @property
    def rows(self) -> SpooledRows:
        with self._lock:
            self._rows = self._rows or SpooledRows.from_state(self._spool.read_examples())
            return self._rows

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    def examples(self) -> Examples:
        return self.rows.examples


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
