"""Finished requests, entered in the log and the metrics a few at a time, which is cheaper."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

from app import logs
from app.api.metrics import Metrics

_MOST_PENDING = 32
_LONGEST_DELAY_SECONDS = 0.1


class Entry(NamedTuple):
    """The route, not the path: nothing that a client wrote is logged but its request id."""

    method: str
    route: str
    status: int
    seconds: float
    request_id: str
    time: float


class Ledger:
    def __init__(self, metrics: Metrics, is_logged: bool) -> None:
        self._metrics, self._is_logged = metrics, is_logged
        self._pending: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, entry: Entry) -> None:
        self._pending.append(entry)
        if len(self._pending) >= _MOST_PENDING:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        entries, self._pending, self._timer = self._pending, [], None
        for method, route, status, seconds, *_ in entries:
            self._metrics.count_request(method, route, status, seconds)
        if self._is_logged:
            logs.write(
                {
                    "time": datetime.fromtimestamp(entry.time, UTC),
                    "level": "info",
                    "message": "request",
                    "method": entry.method,
                    "route": entry.route,
                    "status": entry.status,
                    "seconds": round(entry.seconds, 6),
                    "request_id": entry.request_id,
                }
                for entry in entries
            )
