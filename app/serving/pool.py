"""The near end: helpers started on demand, and replaced when they die."""

import asyncio
import pickle
import socket
import subprocess
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from app import logs
from app.errors import LabelsetError, UnavailableError
from app.limits import MIB
from app.processes import python_command
from app.serving.process import LENGTH_BYTES, frame
from app.serving.workspace import Workspace
from app.settings import Settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Helper:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer

    @classmethod
    async def start(cls, settings: Settings, modules: tuple[str, ...]) -> "_Helper":
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)  # for fewer turns
        with theirs:
            command = python_command("app.serving.process", str(theirs.fileno()))
            process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()])
        reader, writer = await asyncio.open_connection(sock=ours, limit=8 * MIB)
        writer.writelines(frame((settings, modules)))
        return cls(process, reader, writer)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None and not self._writer.is_closing()

    async def call(self, message: object) -> Any:
        self._writer.writelines(frame(message))
        length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        return pickle.loads(await self._reader.readexactly(length))

    def stop(self) -> None:
        self._process.kill()
        self._writer.close()
        # Leaving the `with` of a Popen closes its pipes and reaps it.
        asyncio.get_running_loop().run_in_executor(None, self._process.__exit__, None, None, None)


class HelperPool:
    def __init__(self, settings: Settings, size: int, preload: tuple[str, ...]) -> None:
        self._settings, self._preload = settings, preload
        self._places = asyncio.Semaphore(size)
        self._idle: list[_Helper] = []

    async def warm_up(self) -> None:
        self._idle.append(await self._take())

    async def run(
        self,
        function: Callable[Concatenate[Workspace, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call a module-level function in a helper. Cancelling this stops its work."""
        async with self._places:
            helper = await self._take()
            try:
                outcome = await helper.call((function, args, kwargs, logs.request_id.get()))
            except (asyncio.IncompleteReadError, ConnectionError):
                helper.stop()
                raise UnavailableError(
                    "The process that was working on this request died, most likely for lack of "
                    "memory. Try again, or send less at a time."
                ) from None
            except BaseException:
                helper.stop()
                raise
            self._idle.append(helper)
        if isinstance(outcome, LabelsetError):
            raise outcome
        result: Result = outcome
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    async def _take(self) -> _Helper:
        while self._idle:
            if (helper := self._idle.pop()).is_alive:
                return helper
            helper.stop()
        return await _Helper.start(self._settings, self._preload)
