"""A job in the making: resolving its references, reading its rows and staging them."""

from collections.abc import Mapping
from pathlib import Path

from app.jobs.tasks import Submission
from app.services.sources import Source, StoredDataset
from app.services.tasks.base import StagedData, TaskSpec
from app.services.tasks.spooled_rows import NO_EXTRA, SpooledRows
from app.serving.cache import LoadedModel
from app.serving.workspace import Workspace
from core.state import State
from labelset.archive import write_archive
from labelset.encoders import check_allowed
from labelset.names import DatasetRevision
from labelset.tables import Purpose
from labelset.tables.parsed import DataSummary, ParsedRows
from labelset.tables.schema import Schema


class JobDraft:
    def __init__(self, workspace: Workspace, folder: Path, earlier: Mapping[str, str]) -> None:
        """`folder` becomes the job's spool.

        `earlier` is what a first attempt's references meant. A retry must mean the same by them,
        even if there are newer versions by now, or it would count as another request.
        """
        self.workspace, self.settings = workspace, workspace.settings
        self.folder = folder
        self._resolved = dict(earlier)
        self._dataset: DatasetRevision | None = None

    def model(self, reference: str) -> LoadedModel:
        key = f"model {reference}"
        loaded = self.workspace.cache.current(self._resolved.get(key, reference))
        self._resolved[key] = str(loaded.version)
        if loaded.card.encoder is not None:
            check_allowed(loaded.card.encoder, self.settings.encoders)
        return loaded

    def read(self, source: Source, purpose: Purpose, schema: Schema | None = None) -> ParsedRows:
        if not isinstance(source, StoredDataset):
            return source.read(self.settings, purpose, schema)
        from app.services.datasets.rows import read_dataset  # which loads Arrow

        key = f"dataset {source.reference}"
        reference = self._resolved.get(key, source.reference)
        self._dataset, rows = read_dataset(
            self.workspace, reference, source.options, purpose, schema
        )
        self._resolved[key] = str(self._dataset)
        return rows

    def submission(
        self, task: TaskSpec, dataset: ParsedRows, memory: int = 0, extra: State = NO_EXTRA
    ) -> Submission:
        """Stage the rows, and say what the queue needs to know."""
        self.folder.mkdir(parents=True, exist_ok=True)
        state = SpooledRows.of(dataset, extra).to_state()
        staged = StagedData(
            data=DataSummary.of(dataset),
            fingerprint=write_archive(self.folder / "examples.safetensors", "examples", state),
            warnings=list(dataset.warnings),
            memory=memory,
            dataset=self._dataset,
            resolved=self._resolved,
        )
        return Submission(
            request={"task": task.model_dump(mode="json"), **staged.model_dump(mode="json")},
            digest=task.model_dump_json(exclude_none=True) + staged.fingerprint,
            trains=task.subject if task.adds_version else None,
            is_split=task.plan.parts > 1,
        )
