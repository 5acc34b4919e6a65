"""A pool of processes for heavy work. Threads would hold the GIL, and cannot be stopped."""

# Not a library's pool: pebble's breaks for good when an idle process is killed, and loky's hangs
# when one is killed while it replies. The kernel does both when memory runs out.

import asyncio
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, BinaryIO, TypeVar, TypeVarTuple, cast

from app import logs
from app.errors import UnavailableError, explain
from app.processes import lower_priority, python_command, when_parent_exits
from app.serving.workspace import Workspace
from app.settings import Settings
from labelset.errors import LabelsetError
from labelset.limits import MIB

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
_LENGTH_BYTES = 8
# The collector would otherwise walk a request's rows again and again while they are parsed.
_OBJECTS_PER_COLLECTION = 50_000


class ProcessPool:
    """Runs `size` large calls at once, and beside them as many small ones, in separate queues."""

    def __init__(self, settings: Settings, size: int, preload: tuple[str, ...]) -> None:
        self._settings, self._size, self._preload = settings, size, preload
        self._slots = {is_small: asyncio.Semaphore(size) for is_small in (False, True)}
        self._calls = dict.fromkeys(self._slots, 0)
        self._idle: list[_Process] = []

    def start(self) -> None:
        """Have a process ready for the next call. Others start on demand."""
        if not self._idle:
            self._idle.append(_Process(self._settings, self._preload))

    async def run(
        self,
        function: Callable[[Workspace, *Arguments], Result],
        *arguments: *Arguments,
        is_small: bool = False,
    ) -> Result:
        """Call a module-level function in a process. Cancelling this stops its work."""
        if self._calls[is_small] >= self._size + self._settings.max_queued_requests:
            raise UnavailableError(
                "Too many requests are waiting for a process. Try again shortly, or raise "
                "LABELSET_MAX_QUEUED_REQUESTS on the server."
            )
        self._calls[is_small] += 1
        try:
            async with self._slots[is_small]:
                process = self._take()
                if not is_small and self._slots[False].locked():
                    self.start()  # so that a small call need not wait for Python to start
                outcome = await process.call((function, arguments, logs.request_id.get()))
                self._idle.append(process)
        finally:
            self._calls[is_small] -= 1
        if isinstance(outcome, LabelsetError):
            raise outcome
        result: Result = outcome
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def _take(self) -> "_Process":
        while self._idle:
            if (process := self._idle.pop()).is_alive:
                return process
            process.stop()
        return _Process(self._settings, self._preload)


class _Process:
    def __init__(self, settings: Settings, preload: tuple[str, ...]) -> None:
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)  # for fewer system calls
        with theirs:
            command = python_command(__name__, str(theirs.fileno()))
            self._popen = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()]
            )
        self._socket.sendall(b"".join(_pack((settings, preload))))
        self._socket.setblocking(False)

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    async def call(self, message: object) -> Any:
        """The reply to a message. If that fails in any way, the process is stopped."""
        try:
            for part in _pack(message):
                await asyncio.get_running_loop().sock_sendall(self._socket, part)
            length = int.from_bytes(await self._read(_LENGTH_BYTES))
            return pickle.loads(await self._read(length))
        except BaseException as error:
            self.stop()
            if not isinstance(error, ConnectionError):
                raise
            raise UnavailableError(
                "The process that was working on this request died, most likely for lack of "
                "memory. Try again, or send less at a time."
            ) from None

    def stop(self) -> None:
        self._popen.kill()
        self._socket.close()
        # Leaving the `with` of a Popen closes its pipes and reaps it.
        asyncio.get_running_loop().run_in_executor(None, self._popen.__exit__, None, None, None)

    async def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        unfilled = memoryview(data)
        while unfilled:
            count = await asyncio.get_running_loop().sock_recv_into(self._socket, unfilled)
            if not count:
                raise ConnectionResetError
            unfilled = unfilled[count:]
        return data


def _pack(message: object) -> list[bytes]:
    """Pickled, which is safe here: only our own two processes hold the ends of the channel."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return [len(data).to_bytes(_LENGTH_BYTES), data]


def _receive(channel: BinaryIO) -> Any:
    length = int.from_bytes(channel.read(_LENGTH_BYTES))
    data = channel.read(length)
    if not data or len(data) < length:
        sys.exit()
    return pickle.loads(data)


def _answer(workspace: Workspace, channel: BinaryIO) -> None:
    function, arguments, request_id = _receive(channel)
    logs.request_id.set(request_id)
    try:
        outcome = function(workspace, *arguments)
    except Exception as error:
        outcome = explain(error)
    channel.writelines(_pack(outcome))
    channel.flush()


def main(descriptor: int) -> None:
    """A process of the pool: receives functions and arguments, and returns results or errors."""
    # The API needs its pool while it drains, even if the whole process group was told to stop.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    channel = cast(BinaryIO, socket.socket(fileno=descriptor).makefile("rwb"))
    settings, modules = _receive(channel)
    logs.configure(settings.log_level)
    for module in modules:
        import_module(module)
    lower_priority(settings.low_priority)
    when_parent_exits(lambda: os._exit(0))
    workspace = Workspace.open(settings)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    while True:
        _answer(workspace, channel)


if __name__ == "__main__":
    main(int(sys.argv[1]))
