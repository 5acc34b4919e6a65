"""Locks for hosts that share no disk: PostgreSQL's advisory locks, one to a connection."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import URL, Connection, NullPool, create_engine, func, select, text
from sqlalchemy.exc import SQLAlchemyError

from app.store.database_errors import reaching_database
from app.store.locks import Lock, Locks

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
