"""A dataset's draft: the model that is retrained as answers come.

It is kept with the dataset and replaces the one before, so it makes no version and moves no alias.
"""

import json
import threading

from cachetools import LRUCache, cached

from app.services.datasets import dataset_store
from app.services.datasets.requests import DraftOptions
from app.serving.workspace import Workspace
from app.store.manifest import CurvePoint, Manifest
from core.calibration.held_out import FEWEST_ROWS
from core.metrics import Scores
from labelset.model_file import ModelFile

SCORING_NAMES = range(FEWEST_ROWS, 200)
"""With so many fair rows, the curve's first point is scored again. More would hardly move it."""

_LEVELS = (0.8, 0.9, 0.95)
_MOST_POINTS = 100
_FEWEST_ANSWERS, _GROWTH = 10, 0.1


def remember_options(workspace: Workspace, name: str, given: DraftOptions) -> None:
    from labelset.tables.labels.rules import compile_rules, with_ancestors

    store = dataset_store(workspace)
    _, manifest = store.resolve(name)
    workspace.settings.check_offered(given.encoder)
    if given.rules:
        compile_rules(given.rules, with_ancestors(given.rules, tuple(manifest.labels())))
    draft, options = manifest.draft, given.model_dump(include=given.model_fields_set)
    if (options := {n: v for n, v in (draft.options | options).items() if v}) != draft.options:
        manifest.garbage += filter(None, [draft.file])
        draft.options, draft.file = options, ""
        store.commit(name, manifest)


def basis(manifest: Manifest) -> str:
    """A draft is dropped if this changes while it is trained, as when rows are erased."""
    return json.dumps([manifest.folder, manifest.erasures, manifest.draft.options], sort_keys=True)


def is_outdated(manifest: Manifest) -> bool:
    """Retraining waits for a tenth more answers, so that all of it costs about ten last fits."""
    if not manifest.draft.file:
        return True
    last, now = manifest.draft.curve[-1], manifest.latest
    answers = max(
        now.revision - last.revision, now.total_rows - now.total_unlabelled - last.labelled
    )
    return (
        manifest.parts[-1].revision > last.revision
        or answers >= max(_FEWEST_ANSWERS, _GROWTH * last.labelled)
        or (not now.total_unlabelled and last.labelled < now.total_rows)
    )


@cached(LRUCache(4), key=lambda _, name, manifest: manifest.draft.file, lock=threading.Lock())
def load_draft(workspace: Workspace, name: str, manifest: Manifest) -> ModelFile | None:
    if not manifest.draft.file:
        return None
    with dataset_store(workspace).reading(name, manifest, manifest.draft.file) as path:
        return ModelFile.read(path)


def save_draft(
    workspace: Workspace, file: ModelFile, fair: int, its_basis: str, of_names: Scores | None = None
) -> None:
    store, dataset = dataset_store(workspace), file.card.dataset
    assert dataset is not None
    point = CurvePoint(revision=dataset.revision, labelled=file.card.data.rows, fair=fair)
    if (record := file.model.held_out) and not record.has_too_few_rows:
        point.micro_f1, point.exact_match = record.scores.micro_f1, record.scores.exact_match
        if acceptance := record.acceptance():
            cutoffs = {f"{level:g}": acceptance.cutoff(level) for level in _LEVELS}
            point.accepted = {level: c.share if c else 0.0 for level, c in cutoffs.items()}
    with workspace.store.scratch_file() as path:
        file.write(path)
        with workspace.store.lock(f"dataset-{dataset.name}"):
            manifest = store.find(dataset.name)
            if manifest is None or basis(manifest) != its_basis:
                return
            draft = manifest.draft
            manifest.garbage += filter(None, [draft.file])
            draft.file = store.put(dataset.name, manifest, point.revision, path, "safetensors")
            earlier = [each for each in draft.curve if each.revision < point.revision]
            if of_names and earlier:
                first = earlier[0]
                first.micro_f1, first.exact_match = of_names.micro_f1, of_names.exact_match
            draft.curve = [*earlier, point][-_MOST_POINTS:]
            store.commit(dataset.name, manifest)
