"""What the queue and the workers need to know of a job's work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from app.jobs.records import Json
from app.jobs.spool import Spool
from app.serving.workspace import Workspace
from core.monitor import Monitor
from core.state import State
from labelset.model_file import ModelFile


class Submission(NamedTuple):
    request: Json
    digest: str
    """Equal for requests that an Idempotency-Key may treat as one."""
    trains: str | None = None
    """The name to which the job adds a version."""
    is_split: bool = False
    """Whether its parts are child jobs, which any worker may take."""


class TaskPlan(NamedTuple):
    parts: int = 0
    """Independent pieces of work that come before `Task.finish`."""
    steps: int = 1
    """The progress that each part counts for."""
    memory: int = 0
    """The peak bytes of one fit, which bounds how many may run side by side."""


class TaskResult(NamedTuple):
    output: Json
    model: ModelFile | None = None
    """Published under the submission's name, and then named in the output's "model"."""


class Task(Protocol):
    """One attempt at a job request. Making one must be cheap; its methods may run again."""

    @property
    def plan(self) -> TaskPlan: ...

    def run_part(self, part: int, monitor: Monitor) -> State:
        """Called on any worker, and from several threads at once."""

    def finish(self, parts: Sequence[State], monitor: Monitor) -> TaskResult: ...


TaskFactory = Callable[[Workspace, Json, Spool], Task]
