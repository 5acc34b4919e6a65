"""Erasing rows from every revision of a dataset, and from the store.

Files that mention them are written anew, and the manifest that lists the new files lists the old
ones as garbage. So a kill leaves either all of the rows, or files that the next change deletes.
"""

from collections.abc import Collection, Sequence
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from app.services.datasets import Erasure, dataset_store
from app.services.datasets.ledger import Ledger, changes_more_than_rows, read_part, steps
from app.services.datasets.rows import id_column_of, upgrade, write_part
from app.serving.workspace import Workspace
from app.store.manifest import Correction, Manifest, StoredPart
from labelset.messages import listing


def erase_rows(workspace: Workspace, name: str, ids: Sequence[str]) -> Erasure:
    store = dataset_store(workspace)
    _, manifest = store.resolve(name)
    id_column_of(name, manifest, "erase rows")
    ids = list(dict.fromkeys(ids))
    are_held = store.holds(name, manifest, ids)
    if erased := set(compress(ids, are_held)):
        upgrade(store, name, manifest, manifest.parts[-1])
        manifest = _without(erased, workspace, name, manifest)
    # Also what an earlier addition or erasure left when it was killed.
    manifest.garbage = store.unlisted_files(name, manifest)
    store.commit(name, manifest)
    store.delete_garbage(name, manifest)
    absent = list(compress(ids, ~are_held))
    warnings = [f"The dataset has no row with the id {listing(absent)}."] if absent else []
    return Erasure.of(name, manifest, manifest.latest, erased=len(erased), warnings=warnings)


def _without(ids: set[str], workspace: Workspace, name: str, old: Manifest) -> Manifest:
    """The history is replayed, as every later revision's totals and labels may change."""
    store, id_column = dataset_store(workspace), old.id_column
    new = old.model_copy(update={"parts": [], "pages": [], "corrections": [], "ids": []})
    # The draft holds words of the rows' text.
    new.erasures, new.leases, new.draft = old.erasures + 1, {}, old.draft.model_copy()
    new.draft.file = ""
    ledger, erased = Ledger(name, id_column), pa.array(ids, pa.large_string())
    page_ends = {page.revision for page in old.pages}
    for step in steps(store, name, old, 0, old.latest.revision):
        change, rows = step.change, step.rows
        part = step.part or StoredPart(revision=change.revision, added_at=change.added_at)
        part.total_memory = part.total_memory or (new.parts[-1].total_memory if new.parts else 0)
        if rows is not None and pc.any(are_erased := pc.is_in(rows[id_column], erased)).as_py():
            rows = read_part(store, name, old, part).filter(pc.invert(are_erased))
            with workspace.store.scratch_file() as file:
                part.bytes = write_part(rows, file)
                part.file = store.put(name, new, part.revision, file, "parquet")
        correction = step.correction and _correction_without(ids, step.correction)
        ledger.apply(step._replace(rows=rows, correction=correction))
        part.new_labels = [n for n in part.new_labels if ledger.counts[n] or n in part.descriptions]
        part.unused_labels = []
        ledger.settle(part, correction, new)
        new.parts += [part] if not correction or changes_more_than_rows(part) else []
        new.corrections += [correction] if correction else []
        if change.revision in page_ends:
            store.turn_page(name, new)
    store.index_ids(name, new, [i for i in ledger.rows if isinstance(i, str)])
    return new


def _correction_without(ids: Collection[str], correction: Correction) -> Correction:
    kept = {
        "labels": {id: labels for id, labels in correction.labels.items() if id not in ids},
        "skipped": [each for each in correction.skipped if each[0] not in ids],
        "unskipped": [each for each in correction.unskipped if each[0] not in ids],
    }
    return correction.model_copy(update=kept)
