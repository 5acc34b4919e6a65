"""How a job's parts are shared among cores and workers."""

from contextlib import suppress

from joblib import cpu_count

from app.errors import UnavailableError
from app.jobs.tasks import Plan
from app.settings import Settings
from app.store.locks import Locks

# A worker holds the lock of its id, which starts so, for as long as it lives.
WORKER_PREFIX = "worker-"


def count_workers(locks: Locks) -> int:
    with suppress(UnavailableError):
        return max(1, locks.count_held(WORKER_PREFIX))
    return 1


def side_by_side(plan: Plan, settings: Settings) -> int:
    """How many fits this worker has the cores and the memory for."""
    cores: int = settings.cores or cpu_count()
    return max(1, min(cores, settings.max_memory_bytes // max(1, plan.memory)))


def deal(parts: list[int], width: int, workers: int) -> list[list[int]]:
    """A child has a part for each core, unless that would leave other workers without.

    A lone worker gets one child with them all, which spares it the queue's delay between parts.
    That child hands back the rest when another job or worker comes.
    """
    size = max(1, len(parts) if workers == 1 else min(width, len(parts) // workers))
    return [parts[start : start + size] for start in range(0, len(parts), size)]
