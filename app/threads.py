"""Calls that may hang for good, such as those to a server that has gone silent."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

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
