"""One JSON object a line on standard error, never holding a key or a user's value."""

import logging
import os
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

_STDERR = 2
_AS_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure(level: str) -> None:
    logging.basicConfig(level=level.upper(), handlers=[_Handler()], force=True)
    logging.captureWarnings(capture=True)
    # The multipart parser's messages quote the body.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    for chatty in ("filelock", "uvicorn"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # DBOS adds a plain-text handler of its own unless it finds one.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
    logging.getLogger("dbos").setLevel(logging.WARNING)


def write(*entries: dict[str, Any]) -> None:
    """One unbuffered write, so that processes do not interleave."""
    with suppress(OSError):  # a log on a full disk must not stop the service
        os.write(_STDERR, b"".join(orjson.dumps(entry, str, _AS_LINE) for entry in entries))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "logger": record.name,
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if (current := request_id.get()) is not None:
            entry["request_id"] = current
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote the data; its type and frames cannot.
            frames = traceback.extract_tb(error.__traceback__)
            entry["error"] = type(error).__name__
            entry["trace"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        write(entry)
