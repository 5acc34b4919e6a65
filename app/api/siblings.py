"""The API processes of one `labelset serve --processes`, which share a port and a folder."""

import asyncio
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# prometheus_client reads this when it is imported, and then keeps its values in that folder.
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_START_SECONDS = 30


def bind(host: str, port: int, *, is_shared: bool = False) -> socket.socket:
    """The first process binds unshared, so that it fails if another service has the port."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if is_shared:
        share_port(listener)
    listener.bind((host, port))
    return listener


def share_port(listener: socket.socket) -> None:
    """Linux then spreads connections evenly. From one socket, whoever woke first would take all."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)


class Siblings:
    def __init__(self) -> None:
        self.folder = Path(os.environ[_FOLDER_VARIABLE])

    @staticmethod
    @contextmanager
    def create() -> Iterator[None]:
        """Enter before importing prometheus_client, and before starting the other processes."""
        with TemporaryDirectory(prefix="labelset-") as folder:
            os.environ[_FOLDER_VARIABLE] = folder
            yield

    def pids(self) -> list[int]:
        """Of all that have started, including any that have died since."""
        return [int(path.stem) for path in self.folder.glob("*.pid")]

    async def join(self, count: int) -> None:
        """Wait for the others, or the first to listen would get every lasting connection."""
        (self.folder / f"{os.getpid()}.pid").touch()
        deadline = time.monotonic() + _START_SECONDS
        while len(self.pids()) < count and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
