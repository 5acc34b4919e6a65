"""The files of a job that has not ended: its rows, its checkpoint and its count of crashes."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter
from scipy.sparse import csr_array

from app.data.dataset import Dataset, Schema
from app.errors import DamagedFileError
from app.store.archive import read_archive, write_archive
from app.store.files import replacing
from core.examples import Examples
from core.state import Arrays, State

_SCHEMA = TypeAdapter(Schema)
_CSR_PARTS = ("data", "indices", "indptr")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spool:
    folder: Path

    @property
    def model(self) -> Path:
        """Where the finished model waits to be published."""
        return self.folder / "model.safetensors"

    def write_examples(self, dataset: Dataset) -> str:
        """Returns the data's fingerprint, which does not depend on the format that it came in."""
        assert dataset.labels is not None
        arrays: Arrays = {"labels": dataset.labels}
        if isinstance(dataset.values, csr_array):
            arrays |= {part: getattr(dataset.values, part) for part in _CSR_PARTS}
        else:
            arrays["values"] = dataset.values
        schema = _SCHEMA.dump_python(dataset.schema, mode="json")
        self.folder.mkdir(exist_ok=True)
        return write_archive(
            self.folder / "examples.safetensors", "examples", State(schema, arrays)
        )

    def read_examples(self) -> tuple[Schema, Examples]:
        try:
            document, arrays = read_archive(self.folder / "examples.safetensors", "examples")
        except DamagedFileError as reason:
            raise DamagedFileError(
                f"The file of this job's rows is unusable: {reason}. Send the request again."
            ) from None
        schema = _SCHEMA.validate_python(document)
        if "values" in arrays:
            return schema, Examples(arrays["values"], arrays["labels"], schema.categorical)
        data, indices, indptr = (arrays[part] for part in _CSR_PARTS)
        values = csr_array((data, indices, indptr), (len(arrays["labels"]), len(schema.features)))
        return schema, Examples(values, arrays["labels"], schema.categorical)

    def write_checkpoint(self, checkpoint: State) -> None:
        write_archive(self.folder / "checkpoint.safetensors", "checkpoint", checkpoint)

    def read_checkpoint(self) -> State | None:
        path = self.folder / "checkpoint.safetensors"
        try:
            return read_archive(path, "checkpoint") if path.exists() else None
        except DamagedFileError:
            log.warning("starting afresh, as the checkpoint is damaged")
            return None

    def read_starts(self) -> int:
        """Runs begun since the last checkpoint that did not stop in good order."""
        try:
            return int((self.folder / "starts").read_text())
        except (FileNotFoundError, ValueError):
            return 0

    def write_starts(self, count: int) -> None:
        with replacing(self.folder / "starts") as draft:
            draft.write_text(str(count))

    def lock(self) -> FileLock:
        return FileLock(self.folder / "running.lock")

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
