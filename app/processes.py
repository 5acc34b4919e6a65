"""How the service's processes start one another and share the machine."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# About a quarter of a contested core, so that a job on a busy machine still makes progress.
_NICENESS = 5


def pin_blas() -> None:
    """Call before numpy is imported. Parallelism comes from tasks, which BLAS would only fight."""
    os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))


def python_command(module: str, *arguments: str) -> list[str]:
    # Without -P, an `app` in the user's working directory would be run in place of ours.
    return [sys.executable, "-P", "-m", module, *arguments]


def give_way(processor: bool) -> None:
    """Be killed before the API when memory runs out, and if asked, lower our priority.

    Call before starting threads: on Linux, only later threads inherit the priority.
    """
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")
    if processor:
        os.nice(_NICENESS)


def when_parent_exits(action: Callable[[], object]) -> None:
    """The parent holds our standard input open, and however it ends, that closes."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()
