"""Getting jobs going again: those of dead workers, and those that this worker left hanging."""

import logging
import time
from itertools import count

from dbos import DBOS, WorkflowStatus

from app.jobs.sharing import WORKER_PREFIX
from app.jobs.slot import Slot, restart
from app.jobs.upkeep import Upkeep
from app.store.database_errors import DatabaseFullError
from app.store.locks import Locks

_MOST_STALLS = 2

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, locks: Locks, upkeep: Upkeep, slot: Slot) -> None:
        self.parents: set[str] = set()
        """The split jobs that are waiting for their children in this process."""
        self._locks, self._upkeep, self._slot = locks, upkeep, slot
        self._stalls: dict[str, int] = {}

    def claim_id(self) -> None:
        """An id is in use exactly while its lock is held, which is how others tell we live."""
        ids = (f"{WORKER_PREFIX}{number}" for number in count())
        claims = ((id_, lock) for id_ in ids if (lock := self._locks.try_lock(id_)))
        self.worker_id, self._id_lock = next(claims)

    def look_round(self) -> None:
        if not self._id_lock.is_locked:
            # The database has restarted. The other workers get a round to take their ids back too.
            self._id_lock = self._locks.try_lock(self.worker_id) or restart("its id was taken")
            return
        self.end_jobs_without_room()
        running = self._upkeep.running()
        # A full disk or an outage can leave DBOS unable to record a job's end, or slow to retry.
        stalled = [workflow.workflow_id for workflow in running if self._is_stalled(workflow)]
        self._stalls = {id_: self._stalls.get(id_, 0) + 1 for id_ in stalled}
        if max(self._stalls.values(), default=0) > _MOST_STALLS:
            restart("the end of a job went unrecorded")
        for owner in {w.executor_id for w in running if w.executor_id} - {self.worker_id}:
            self._take_over_if_dead(owner)

    def end_jobs_without_room(self) -> None:
        """While SQLite cannot be written, an idle worker's jobs would stay running for good."""
        if self._slot.run is not None or not self._upkeep.is_sqlite:
            return
        for workflow in self._upkeep.running():
            if workflow.executor_id == self.worker_id:
                job_id = workflow.parent_workflow_id or workflow.workflow_id
                try:
                    self._upkeep.report(job_id, {"probed": time.time()})
                except DatabaseFullError:
                    self._upkeep.end_without_database(job_id, self._slot.last_outcome.get(job_id))

    def _is_stalled(self, workflow: WorkflowStatus) -> bool:
        is_waiting = workflow.workflow_id in self.parents
        return workflow.executor_id == self.worker_id and self._slot.run is None and not is_waiting

    def _take_over_if_dead(self, owner: str) -> None:
        if lock := self._locks.try_lock(owner):
            try:
                log.warning("taking over from a dead worker", extra={"fields": {"from": owner}})
                DBOS.recover_workflows([owner])
            finally:
                lock.release()
