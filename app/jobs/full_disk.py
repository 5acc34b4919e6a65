"""How a job ends when SQLite has no room to record that: its spool says so meanwhile."""

from app.errors import StorageFullError
from app.jobs.records import Outcome
from app.jobs.spool import Spool

_NAME = "outcome.json"


def no_room() -> Outcome:
    return Outcome.failed(
        StorageFullError("The store's disk filled up. Free some space and send the request again.")
    )


def leave_outcome(spool: Spool, outcome: Outcome) -> None:
    spool.remove()  # which makes room
    try:
        spool.write(_NAME, outcome.model_dump_json().encode())
    except OSError:
        spool.write(_NAME, b"")  # an empty file needs no block


def read_outcome(spool: Spool) -> Outcome | None:
    if (content := spool.read(_NAME)) is None:
        return None
    return Outcome.model_validate_json(content) if content else no_room()
