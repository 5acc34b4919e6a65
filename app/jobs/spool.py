"""The files of a job that has not ended: its rows, checkpoints, parts and count of crashes."""

import logging
from dataclasses import dataclass
from pathlib import Path

from app.store.blobs import Blobs
from core.state import State
from labelset.archive import Kind, read_archive, write_archive
from labelset.errors import DamagedFileError

_ROOT = "spool"

log = logging.getLogger(__name__)


def spooled_jobs(blobs: Blobs) -> list[str]:
    return blobs.names(_ROOT)


@dataclass(frozen=True)
class Spool:
    blobs: Blobs
    name: str
    """The job's id, or a path below it."""

    def part(self, number: int) -> "Spool":
        return Spool(self.blobs, f"{self.name}/part-{number}")

    def fill(self, staged: Path) -> None:
        for file in staged.iterdir():
            self.blobs.put(self._key(file.name), file)

    def read_examples(self) -> State:
        try:
            return self._read("examples")
        except (DamagedFileError, FileNotFoundError) as error:
            reason = error if isinstance(error, DamagedFileError) else "it is missing"
            raise DamagedFileError(
                f"The file of this job's rows is unusable: {reason}. Send the request again."
            ) from None

    def save(self, kind: Kind, state: State) -> None:
        with self.blobs.writing(self._key(f"{kind}.safetensors")) as path:
            write_archive(path, kind, state)

    def load(self, kind: Kind) -> State | None:
        """Work that was saved. If it is damaged, it can simply be done again."""
        try:
            return self._read(kind)
        except FileNotFoundError:
            return None
        except DamagedFileError:
            log.warning("passing over a damaged file", extra={"fields": {"kind": kind}})
            return None

    def write(self, name: str, content: bytes) -> None:
        self.blobs.write(self._key(name), content)

    def read(self, name: str) -> bytes | None:
        try:
            return self.blobs.read(self._key(name))
        except FileNotFoundError:
            return None

    def remove(self) -> None:
        self.blobs.delete(f"{_ROOT}/{self.name}")

    def _read(self, kind: Kind) -> State:
        with self.blobs.reading(self._key(f"{kind}.safetensors")) as path:
            return read_archive(path, kind)

    def _key(self, name: str) -> str:
        return f"{_ROOT}/{self.name}/{name}"
