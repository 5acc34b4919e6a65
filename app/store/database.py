"""The database's failures as users see them, and PostgreSQL's locks between hosts."""

import hashlib
import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from sqlalchemy import URL, Connection, NullPool, create_engine, func, select, text
from sqlalchemy.exc import SQLAlchemyError

from app.errors import DatabaseUnavailableError
from app.store.locks import Lock, Locks

# A failure to connect has no code, only the server's words.
_REFUSED_LOGIN = re.compile(r"password|authentication failed|pg_hba\.conf|role .* does not exist")
# A quota or a limit on the size of files is reported as a failure to write.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# With these, the server frees the locks of a host that has vanished after about ten seconds.
_SESSION_SETTINGS = {
    "tcp_keepalives_idle": "4",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_COUNT_HELD = text("""
    SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND starts_with(application_name, :prefix)
""")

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


class _DatabaseLock:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def is_locked(self) -> bool:
        try:
            self._connection.execute(select(1))
        except SQLAlchemyError:
            self.release()  # or it would connect again, without the lock
            return False
        return True

    def release(self) -> None:
        with suppress(SQLAlchemyError):  # a broken connection has lost its lock anyway
            self._connection.close()


class DatabaseLocks(Locks):
    def __init__(self, url: URL) -> None:
        self._engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
        )

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        with reaching_database():
            connection = self._connect(name)
            connection.execute(select(func.pg_advisory_lock(_key(name))))
        try:
            yield
        finally:
            _DatabaseLock(connection).release()

    def try_lock(self, name: str) -> Lock | None:
        with reaching_database():
            connection = self._connect(name)
            if connection.scalar(select(func.pg_try_advisory_lock(_key(name)))):
                return _DatabaseLock(connection)
            connection.close()
        return None

    def count_held(self, prefix: str) -> int:
        with reaching_database(), self._engine.connect() as connection:
            return int(connection.execute(_COUNT_HELD, {"prefix": _label(prefix)}).scalar_one())

    def _connect(self, name: str) -> Connection:
        connection = self._engine.connect()
        settings = {"application_name": _label(name), **_SESSION_SETTINGS}
        connection.execute(select(*(func.set_config(*pair, False) for pair in settings.items())))
        return connection


def _label(name: str) -> str:
    return f"labelset {name}"


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(_label(name).encode()).digest()[:8], signed=True)
