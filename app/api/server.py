"""Running the API on a socket, until it is told to stop and has drained."""

import gc
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn

from app.api.application import create_application
from app.api.runtime import Service

_DRAIN_SECONDS = 25


class _Server(uvicorn.Server):
    def __init__(self, service: Service, on_ready: Callable[[], None]) -> None:
        config = uvicorn.Config(
            create_application(service),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,  # outlasts the idle time of common load balancers
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._service, self._on_ready = service, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # Otherwise each full collection walks every imported module, and stalls a request.
        gc.freeze()
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_draining = True
        super().handle_exit(sig, frame)


def run(service: Service, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    server = _Server(service, on_ready)
    # Having drained, uvicorn raises the signal again for whichever handler it found.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])
