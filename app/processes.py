"""How the service's processes and threads start one another and share the machine."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# About a quarter of a contested core, so that a job on a busy machine still makes progress.
_NICENESS = 5
_LONGEST_DELAY_SECONDS = 5.0
_STEADY_SECONDS = 3.0
_EXIT_SECONDS = 28.0

log = logging.getLogger(__name__)


def pin_blas() -> None:
    """Call before numpy is imported. Parallelism comes from tasks, which BLAS would only fight."""
    os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))


def python_command(module: str, *arguments: str) -> list[str]:
    # Without -P, an `app` in the user's working directory would be run in place of ours.
    return [sys.executable, "-P", "-m", module, *arguments]


def lower_priority(also_cpu: bool) -> None:
    """Be killed before the API when memory runs out, and if asked, yield the CPU to it.

    Call before starting threads: on Linux, only later threads inherit the priority.
    """
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
    if also_cpu:
        os.nice(_NICENESS)


def when_parent_exits(action: Callable[[], object]) -> None:
    """The parent holds our standard input open, and however it ends, that closes."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class Supervisor:
    """Keeps `count` copies of a command running. The log calls each by `name`."""

    def __init__(self, name: str, command: list[str], count: int) -> None:
        self._name, self._command = name, command
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._keep_one) for _ in range(count)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()

    def stop(self) -> None:
        """Send each a SIGTERM shortly, without waiting."""
        self._stopping.set()

    def _keep_one(self) -> None:
        delay = 0.0
        while not self._stopping.wait(delay):
            start = time.monotonic()
            status = self._run_one()
            if status and not self._stopping.is_set():
                log.warning(f"{self._name} exited", extra={"fields": {"status": status}})
            # A process that cannot even start must not be restarted in a tight loop.
            is_failing = status > 0 and time.monotonic() - start < _STEADY_SECONDS
            delay = min(2 * delay + 0.1, _LONGEST_DELAY_SECONDS) if is_failing else 0.1

    def _run_one(self) -> int:
        with subprocess.Popen(self._command, stdin=subprocess.PIPE) as process:
            while process.poll() is None:
                if self._stopping.wait(0.2):
                    process.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_EXIT_SECONDS)
                    process.kill()
        return process.wait()


Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def in_background(call: Callable[[*Arguments], Result], *arguments: *Arguments) -> Future[Result]:
    """Runs on a daemon thread, since an executor's threads would keep the process from exiting."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
