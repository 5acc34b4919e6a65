"""Adding, renaming, merging, removing and locking a dataset's labels. No row is rewritten."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from app.services.datasets import DatasetDescription, dataset_store
from app.services.datasets.ledger import Step, changes_more_than_rows, open_ledger
from app.services.datasets.requests import LabelChanges
from app.services.datasets.rows import upgrade
from app.serving.workspace import Workspace
from app.store.manifest import StoredPart, labels_after
from labelset.errors import InvalidDataError
from labelset.messages import listing, show, suggestion
from labelset.options import RuleSpec
from labelset.tables.labels.matrix import LabelIndex
from labelset.tables.spelling import normal_form


def change_labels(workspace: Workspace, name: str, changes: LabelChanges) -> DatasetDescription:
    store = dataset_store(workspace)
    _, manifest = store.resolve(name)
    part, labels = manifest.next_part(), manifest.labels()
    removed = known_labels(changes.remove, labels, "`remove`")
    renamed = known_labels(changes.rename, labels, "`rename`")
    if both := [label for label in renamed if label in removed]:
        raise InvalidDataError(f"Either rename or remove {listing(both)}, and not both.")
    kept = [label for label in labels if label not in {*removed, *renamed}]
    targets = _spelled(changes.rename.values(), kept, "`rename`")
    part.renamed = dict.fromkeys(removed) | dict(zip(renamed, targets, strict=True))
    part.renamed = {old: new for old, new in part.renamed.items() if old != new}
    declare(part, changes.add, labels_after(part, labels), "`add`")
    part.locked = None if changes.locked == manifest.is_locked() else changes.locked
    if not (after := labels_after(part, manifest.labels())):
        raise InvalidDataError("That would leave no label. Keep or add at least one.")
    workspace.settings.check("max_labels", len(after), "labels")

    if changes_more_than_rows(part):
        upgrade(store, name, manifest, part)
        with open_ledger(store, name, manifest) as ledger:
            ledger.apply(Step(part))
            ledger.settle(part, None, manifest)
        if rules := manifest.draft.options.get("rules"):
            manifest.draft.options["rules"] = _renamed_rules(RuleSpec(**rules), part.renamed)
        store.append(name, manifest, part)
    return DatasetDescription.of(name, manifest, manifest.latest)


def _renamed_rules(rules: RuleSpec, renamed: Mapping[str, str | None]) -> dict[str, Any]:
    """A rule that is left with one label says nothing, and is dropped."""

    def changed(groups: list[list[str]]) -> list[list[str]]:
        named = (dict.fromkeys(filter(None, (renamed.get(n, n) for n in own))) for own in groups)
        return [list(labels) for labels in named if len(labels) > 1]

    lists = {"implies": changed(rules.implies), "exclusive": changed(rules.exclusive)}
    return rules.model_dump() | lists


def declare(
    part: StoredPart, descriptions: Mapping[str, str], labels: Mapping[str, str | None], field: str
) -> None:
    """Nobody has checked the earlier rows for a label that is new. "" keeps a description."""
    names = _spelled(descriptions, labels, field)
    for label, text in zip(names, descriptions.values(), strict=True):
        if labels.get(label) is None or text not in ("", labels[label]):
            part.descriptions[label] = text
    part.new_labels = [label for label in part.descriptions if label not in labels]
    part.unknown_before = list(part.new_labels) if part.total_rows > part.total_unlabelled else []


def known_labels(given: Iterable[str], labels: Collection[str], field: str) -> list[str]:
    """As the dataset spells them."""
    index, given = LabelIndex(tuple(labels)), list(given)
    if strange := [label for label in given if label not in index]:
        raise InvalidDataError(
            f"{field} names {show(strange[0])}, which is not a label of this dataset."
            + (suggestion(strange[0], labels) or f" Its labels are {listing(labels)}.")
        )
    return list(index.respell(given))


def _spelled(names: Iterable[str], labels: Collection[str], field: str) -> list[str]:
    """Names that look the same as a label, or as each other, become one."""
    spellings = {normal_form(label): label for label in labels}
    found = [n if n in labels else spellings.setdefault(normal_form(n), n.strip()) for n in names]
    if any(normal_form(label) in ("", "?") for label in found):
        raise InvalidDataError(f"{field} has a label that is blank, or only a ?. Name it.")
    return found
