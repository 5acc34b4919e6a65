"""Running the API on a socket, until it is told to stop and has drained."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn

from app import logs
from app.api.application import create_application
from app.api.protocol import HttpProtocol
from app.api.runtime import Service
from app.api.siblings import bind, share_port
from app.processes import when_parent_exits
from app.settings import Settings

Hook = Callable[[], object]

_DRAIN_SECONDS = 25


class _Server(uvicorn.Server):
    def __init__(self, service: Service, on_ready: Hook, on_stop: Hook) -> None:
        config = uvicorn.Config(
            create_application(service),
            http=HttpProtocol,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,  # outlasts the idle time of common load balancers
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._service, self._on_ready, self._on_stop = service, on_ready, on_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # Otherwise each full collection walks every imported module, and stalls a request.
        gc.freeze()
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_draining = True
        self._on_stop()
        super().handle_exit(sig, frame)


def run(service: Service, listener: socket.socket, on_ready: Hook, on_stop: Hook) -> None:
    if service.settings.processes > 1:
        share_port(listener)
    server = _Server(service, on_ready, on_stop)
    # Having drained, uvicorn raises the signal again for whichever handler it found.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])


def _run_sibling() -> None:
    """One of the further processes of `labelset serve --processes`."""
    settings = Settings()
    logs.configure(settings.log_level)
    when_parent_exits(lambda: os._exit(0))
    listener = bind(settings.host, settings.port, is_shared=True)
    run(Service(settings), listener, lambda: None, lambda: None)


if __name__ == "__main__":
    _run_sibling()
