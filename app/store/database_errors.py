"""What users and the log are told when the job database fails."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from sqlalchemy.exc import SQLAlchemyError

from app.errors import DatabaseUnavailableError

# A failure to connect has no code, only the server's words.
_REFUSED_LOGIN = re.compile(r"password|authentication failed|pg_hba\.conf|role .* does not exist")
# A quota or a limit on the size of files is reported as a failure to write.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

log = logging.getLogger(__name__)


class DatabaseFullError(DatabaseUnavailableError):
    pass


def database_unavailable() -> DatabaseUnavailableError:
    return DatabaseUnavailableError(
        "The job database is not answering. Predictions are not affected. Try again shortly."
    )


@contextmanager
def reaching_database() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, sqlite3.Error, psycopg.Error) as error:
        original = getattr(error, "orig", error)
        explained = _explain(original)
        fields = {"error": _quotable(original), "detail": str(explained)}
        log.warning("the job database failed", extra={"fields": fields})
        raise explained from error


def _explain(error: Exception) -> DatabaseUnavailableError:
    sqlite_code = getattr(error, "sqlite_errorname", "")
    if sqlite_code in _NO_ROOM or isinstance(error, psycopg.errors.DiskFull):
        return DatabaseFullError("The job database's disk is full. Free some space and try again.")
    if sqlite_code.startswith(_DAMAGE):
        return DatabaseUnavailableError(
            "The job database's file is corrupt. Stop the service and move jobs.sqlite* out of "
            "the store: models are kept, while unfinished jobs and the job history are lost."
        )
    if isinstance(error, psycopg.OperationalError) and _REFUSED_LOGIN.search(str(error)):
        return DatabaseUnavailableError(
            "The job database refused the user name or password. "
            "Correct LABELSET_DATABASE_URL or PGPASSWORD on the server."
        )
    return database_unavailable()


def _quotable(error: Exception) -> str:
    """Only a failure to connect or to write is sure not to quote a user's data."""
    if isinstance(error, psycopg.OperationalError | sqlite3.OperationalError):
        return str(error).partition("\n")[0]
    return type(error).__name__
