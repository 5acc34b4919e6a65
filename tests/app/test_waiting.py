"""What waiters and probes cost the database."""

import asyncio
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

from app.api.routes.health import DatabaseProbe
from app.api.waiting import JobWatcher


def test_many_waiters_share_each_poll_and_each_read():
    polls, reads = [], []

    def ended(ids):
        polls.append(sorted(ids))
        return set(ids) if len(polls) == 3 else set()

    async def ask(call, *arguments):
        return call(*arguments)

    async def get_job(id):
        reads.append(id)
        await asyncio.sleep(0.01)
        return f"{id} has ended"

    async def wait_together():
        queue = SimpleNamespace(ended=ended)
        watcher = JobWatcher(
            SimpleNamespace(queue=queue, ask=ask, get_job=get_job, is_draining=False)
        )
        jobs = [SimpleNamespace(id=id, created_at=datetime.now(UTC)) for id in "ab" * 500]
        deadline = time.monotonic() + 300
        return await asyncio.gather(*(watcher.wait(job, deadline) for job in jobs))

    assert asyncio.run(wait_together()) == ["a has ended", "b has ended"] * 500
    assert (polls, sorted(reads)) == ([["a", "b"]] * 3, ["a", "b"])


def test_probes_of_a_silent_database_give_up_and_do_not_pile_up():
    checks, is_back = [], threading.Event()

    async def probe_twice():
        probe = DatabaseProbe(lambda: checks.append(1) or is_back.wait())
        silent = await asyncio.gather(*(probe.answers() for _ in range(50)))
        assert (any(silent), len(checks)) == (False, 1)
        is_back.set()
        assert await probe.answers(60)

    asyncio.run(probe_twice())
