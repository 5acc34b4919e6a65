"""A process of the pool: receives a function and its arguments, returns its result or error."""

import gc
import os
import pickle
import signal
import socket
import sys
from importlib import import_module
from typing import Any, BinaryIO, cast

from app import logs
from app.failures import explain
from app.processes import give_way, when_parent_exits
from app.serving.workspace import Workspace

LENGTH_BYTES = 8
# The collector would otherwise walk a request's rows again and again while they are parsed.
_OBJECTS_PER_COLLECTION = 50_000


def pack(message: object) -> list[bytes]:
    """Pickled, which is safe here: only our own two processes hold the ends of the channel."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return [len(data).to_bytes(LENGTH_BYTES), data]


def _receive(channel: BinaryIO) -> Any:
    length = int.from_bytes(channel.read(LENGTH_BYTES))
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
    channel.writelines(pack(outcome))
    channel.flush()


def main(descriptor: int) -> None:
    # The API needs its pool while it drains, even if the whole process group was told to stop.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    channel = cast(BinaryIO, socket.socket(fileno=descriptor).makefile("rwb"))
    settings, modules = _receive(channel)
    logs.configure(settings.log_level)
    for module in modules:
        import_module(module)
    give_way(settings.low_priority)
    when_parent_exits(lambda: os._exit(0))
    workspace = Workspace.open(settings)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    while True:
        _answer(workspace, channel)


if __name__ == "__main__":
    main(int(sys.argv[1]))
