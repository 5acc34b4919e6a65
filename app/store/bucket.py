"""Blobs in an S3-compatible bucket. Its endpoint and credentials are the usual AWS_* variables."""

import errno
import filecmp
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from app.store.blobs import Blobs, ConflictingWriteError, StoreUnavailableError
from app.store.locks import temporary_path

if TYPE_CHECKING:
    from obstore import PutMode

# So that a bucket that is down is an error within seconds. A large file may take much longer.
_CONNECT_TIMEOUT = timedelta(seconds=3)
_SILENCE_TIMEOUT = timedelta(seconds=10)
_TRANSFER_TIMEOUT = timedelta(minutes=10)
_RETRY_TIMEOUT = timedelta(seconds=3)
# Only an upload in one piece can be conditional, and that is held in memory.
_LARGEST_SINGLE_UPLOAD = 64 << 20
_REFUSALS = re.compile("NoSuchBucket|AccessDenied|Forbidden|Unauthorized")

log = logging.getLogger(__name__)


class BucketBlobs(Blobs):
    def __init__(self, url: str, scratch: Path) -> None:
        self._url, self._scratch = url, scratch
        self._bucket = self._connect(_SILENCE_TIMEOUT)
        # The wait for a reply includes the time that it takes to send the request.
        self._uploads = self._connect(_TRANSFER_TIMEOUT)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        with temporary_path(self._scratch) as path:
            with self._reaching(), path.open("wb") as file:
                file.writelines(self._bucket.get(key))
            yield path

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        with temporary_path(self._scratch) as path:
            yield path
            with self._reaching():
                self._uploads.put(key, path)

    def put(self, key: str, file: Path) -> None:
        exists = FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), key)
        if self.exists(key):
            raise exists
        is_small = file.stat().st_size <= _LARGEST_SINGLE_UPLOAD
        if not self._put_if(self._uploads, key, file, "create" if is_small else "overwrite"):
            with self.reading(key) as stored:
                if not filecmp.cmp(stored, file, shallow=False):
                    raise exists
        file.unlink()

    def swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        mode: PutMode = "create"
        found = None
        with suppress(FileNotFoundError), self._reaching():
            reply = self._bucket.get(key)
            mode = {"e_tag": reply.meta["e_tag"]}
            found = bytes(reply.bytes())
        if found != expected:
            raise ConflictingWriteError
        if not self._put_if(self._bucket, key, content, mode) and self.find(key) != content:
            raise ConflictingWriteError

    def names(self, prefix: str) -> list[str]:
        with self._reaching():
            listing = self._bucket.list_with_delimiter(prefix)
        keys = [*listing["common_prefixes"], *(blob["path"] for blob in listing["objects"])]
        return sorted({key.rpartition("/")[2] for key in keys if key != prefix})

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError), self._reaching():
            self._bucket.head(key)
            return True
        return False

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._reaching():
            below = [blob["path"] for blob in self._bucket.list(key).collect()]
            self._bucket.delete([*below, key])

    def prune(self, prefix: str) -> None:
        pass  # a bucket has no folders

    def read(self, key: str) -> bytes:
        with self._reaching():
            return bytes(self._bucket.get(key).bytes())

    def write(self, key: str, content: bytes) -> None:
        with self._reaching():
            self._bucket.put(key, content)

    def _put_if(self, bucket: S3Store, key: str, content: Path | bytes, mode: "PutMode") -> bool:
        """False if the condition failed.

        The caller must then look at what is stored: after a lost reply obstore sends the upload
        again, and its own first attempt fails the condition.
        """
        with self._reaching(), suppress(AlreadyExistsError, PreconditionError, FileNotFoundError):
            bucket.put(key, content, mode=mode)
            return True
        return False

    def _connect(self, silence: timedelta) -> S3Store:
        with self._reaching():
            return S3Store.from_url(
                self._url,
                client_options={
                    "allow_http": True,  # only an endpoint that the operator names can use it
                    "connect_timeout": _CONNECT_TIMEOUT,
                    "read_timeout": silence,
                    "timeout": _TRANSFER_TIMEOUT,
                },
                retry_config={"max_retries": 3, "retry_timeout": _RETRY_TIMEOUT},
            )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except BaseError as error:
            cause = str(error).partition("\n")[0]
            log.warning("the bucket failed", extra={"fields": {"error": cause}})
            if _REFUSALS.search(str(error)):
                raise StoreUnavailableError(
                    "The store's bucket does not exist, or refuses the server's credentials. "
                    "Check LABELSET_STORE and the AWS_* variables on the server."
                ) from error
            raise StoreUnavailableError(
                "The store's bucket is not answering. Try again shortly."
            ) from error
