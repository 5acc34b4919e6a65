"""Finished requests, for the access log and the metrics.

They are recorded in batches: one at a time, that takes a twentieth of a small prediction's CPU.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from app import logs
from app.api.metrics import Predicted, ServiceMetrics

# A key of the scope, which a route sets once it has its answers.
PREDICTED_ROWS = "labelset.predicted_rows"

_LARGEST_BATCH = 32
_LONGEST_DELAY_SECONDS = 0.05


class Finished(NamedTuple):
    """By route, not path: nothing that a client wrote is logged but its request id."""

    time: float
    method: str
    route: str
    status: int
    seconds: float
    request_id: str
    predicted: Sequence[Predicted]


class RequestLog:
    def __init__(self, metrics: ServiceMetrics, has_access_log: bool) -> None:
        self._metrics, self._has_access_log = metrics, has_access_log
        self._batch: list[Finished] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, request: Finished) -> None:
        self._batch.append(request)
        # A failure's line is the one that an operator needs after a crash, so it never waits.
        if len(self._batch) >= _LARGEST_BATCH or request.status >= HTTPStatus.BAD_REQUEST:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_DELAY_SECONDS, self.flush)

    async def catch_up(self, has_siblings: bool) -> None:
        """Makes the metrics count every request so far. Other processes can only be waited for."""
        if has_siblings:
            await asyncio.sleep(2 * _LONGEST_DELAY_SECONDS)
        self.flush()

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        batch, self._batch, self._timer = self._batch, [], None
        for request in batch:
            self._metrics.count_request(
                request.method, request.route, request.status, request.seconds
            )
        self._metrics.count_rows([each for request in batch for each in request.predicted])
        if batch and self._has_access_log:
            logs.write(*map(_entry, batch))  # not through `logging`, whose records cost more


def _entry(request: Finished) -> dict[str, Any]:
    return {
        "time": datetime.fromtimestamp(request.time, UTC),
        "level": "info",
        "message": "request",
        "method": request.method,
        "route": request.route,
        "status": request.status,
        "seconds": round(request.seconds, 6),
        "request_id": request.request_id,
    }
