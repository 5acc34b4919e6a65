"""The kinds of job. Each module checks a request for one, and later carries it out in a worker."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from app.jobs.records import Json
from app.jobs.spool import Spool
from app.jobs.tasks import Plan, Task, TaskResult
from app.services.tasks.audit import AuditTask
from app.services.tasks.base import JobInput, StagedData
from app.services.tasks.calibration import CalibrationTask
from app.services.tasks.cross_validation import CrossValidationTask
from app.services.tasks.drift import DriftTask
from app.services.tasks.scoring import ScoringTask
from app.services.tasks.training import TrainingTask
from app.serving.workspace import Workspace
from core.monitor import Monitor
from core.state import State


class JobRequest(StagedData):
    """As the queue stores it."""

    task: Annotated[
        TrainingTask | ScoringTask | CrossValidationTask | AuditTask | DriftTask | CalibrationTask,
        Field(discriminator="kind"),
    ]


def open_task(workspace: Workspace, request: Json, spool: Spool) -> Task:
    return _OpenTask(workspace, JobRequest.model_validate(request), spool)


class _OpenTask:
    def __init__(self, workspace: Workspace, request: JobRequest, spool: Spool) -> None:
        self._task, self._input = request.task, JobInput(workspace, request, spool)

    @property
    def plan(self) -> Plan:
        return self._task.plan._replace(memory=self._input.staged.memory)

    def run_part(self, part: int, monitor: Monitor) -> State:
        return self._task.run_part(self._input, part, monitor)

    def finish(self, parts: Sequence[State], monitor: Monitor) -> TaskResult:
        return self._task.finish(self._input, parts, monitor)
