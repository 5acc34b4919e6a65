"""The database behind the queue: SQLite in the store, or PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from sqlalchemy import URL

from app.database_url import parse_database_url
from app.errors import DatabaseUnavailableError
from app.settings import Settings
from app.store.database import reaching_database
from app.store.layout import Store

# Jobs run only under the version that queued them, so changing this strands every waiting job.
# It also fixes each workflow's sequence of steps: another sequence needs another name.
APPLICATION_VERSION = "1"
WHOLE_JOB = "labelset.job"
SPLIT_JOB = "labelset.split_job"
CHILD_JOB = "labelset.child_job"

# The work queue's concurrency is 1 for each worker. The parents' has no limit, as they only wait.
WORK_QUEUE = "labelset.jobs"
PARENT_QUEUE = "labelset.parents"

_OLDEST_SQLITE = (3, 35)  # for RETURNING


class Database:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._url, self._store = _url(settings), store
        self.is_sqlite = self._url.drivername == "sqlite"
        self._client: DBOSClient | None = None
        self._connecting = threading.Lock()

    @property
    def url(self) -> str:
        return self._url.render_as_string(hide_password=False)

    @contextmanager
    def client(self) -> Iterator[DBOSClient]:
        """The first use creates or migrates the database. While it is down, each use raises."""
        with reaching_database():
            with self._connecting:
                self._client = self._client or self._connect()
            yield self._client

    def close(self) -> None:
        if self._client is not None:
            self._client.destroy()

    def _connect(self) -> DBOSClient:
        if self.is_sqlite:
            self._prepare_sqlite()
        DBOS.migrate(self.url)
        return DBOSClient(
            system_database_url=self.url,
            serializer=DBOSPortableJSONSerializer(),
            lazy=True,
            retry_connection_errors=False,
        )

    def _prepare_sqlite(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise DatabaseUnavailableError(
                f"Jobs need SQLite 3.35 or later, and the server's Python has "
                f"{sqlite3.sqlite_version}. Upgrade it, or set LABELSET_DATABASE_URL to PostgreSQL."
            )
        # Changing the mode fails at once if another process is doing the same.
        with (
            self._store.lock("migration"),
            closing(sqlite3.connect(str(self._url.database), timeout=30)) as connection,
        ):
            connection.execute("PRAGMA journal_mode=WAL")


def _url(settings: Settings) -> URL:
    if settings.database_url is not None:
        return parse_database_url(settings.database_url.get_secret_value())
    return URL.create("sqlite", database=str(Path(settings.store).resolve() / "jobs.sqlite"))
