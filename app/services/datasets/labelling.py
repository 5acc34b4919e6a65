"""Labelling a dataset row by row: which rows are next, what a model suggests, and the answers."""

from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import pyarrow as pa

from app.errors import AlreadyAnsweredError
from app.services.datasets import (
    DatasetDescription,
    LabellingProgress,
    NextRow,
    NextRows,
    Suggestion,
    dataset_store,
)
from app.services.datasets.drafts import load_draft
from app.services.datasets.labels import known_labels
from app.services.datasets.ledger import Ledger, Step, changes_more_than_rows, open_ledger, rank
from app.services.datasets.requests import Answer, DraftOptions, NextOptions, SuggestionOptions
from app.services.datasets.rows import fairness_warnings, id_column_of, stored_parts, upgrade
from app.serving.workspace import Workspace
from app.store.manifest import Correction, Lease, Manifest, Reason, RowLabels
from core.choosing import informative_rows, text_likeness
from core.frame import Frame
from core.query.types import Answers, Query
from labelset.encoders import embed
from labelset.errors import InvalidDataError
from labelset.messages import listing, show
from labelset.model_file import ModelFile
from labelset.options import FileOptions
from labelset.tables.labels.rules import compile_rules, with_ancestors
from labelset.tables.schema import LABELS, UNKNOWN_LABELS
from labelset.tables.stored import to_dataset
from labelset.tables.table import python_cells

_LEASE = timedelta(minutes=15)
_BATCH = 10
"""A reviewer's rows are chosen this many at a time, so that they differ from each other."""
_CANDIDATES = 200


def next_rows(workspace: Workspace, name: str, options: NextOptions) -> NextRows:
    """Every other row is random, which keeps a fair sample for scores and guarantees."""
    with open_desk(workspace, name, options.model) as desk:
        manifest, now, reviewer = desk.manifest, datetime.now(UTC), options.reviewer
        label = options.label and desk.spelled([options.label], "`label`")[0]
        leases = {who: lease for who, lease in manifest.leases.items() if lease.until > now}
        own = leases.pop(reviewer or "", None)
        held = own.rows if own and own.label == label else {}
        rows = {id: reason for id, reason in held.items() if desk.is_open(id, label)}
        must_save = bool(own and own.until < now + _LEASE / 2)
        if (wanted := options.limit - len(rows)) > 0:
            taken, drawn = {*rows, *chain(*(each.rows for each in leases.values()))}, manifest.drawn
            chosen = desk.choose(max(wanted, _BATCH) if reviewer else wanted, label, taken)
            must_save |= bool(reviewer and chosen) or manifest.drawn > drawn
            rows |= chosen
        ids = list(rows)[: options.limit]
        items = [
            NextRow(id=id, features=features, suggested=suggested, reason=rows[id])
            for id, features, suggested in zip(
                ids, desk.features(ids), desk.suggested(ids), strict=True
            )
        ]
        if must_save:
            if reviewer:
                leases[reviewer] = Lease(rows=rows, label=label, until=now + _LEASE)
            manifest.leases = leases
            dataset_store(workspace).commit(name, manifest)
    return NextRows(items=items)


def suggest(workspace: Workspace, name: str, options: SuggestionOptions) -> Suggestion:
    with open_desk(workspace, name, options.model) as desk:
        stored, ids = desk.labels_of(options.id), [options.id]
        names = desk.spelled(options.known_labels, "`known_labels`")
        known = dict(zip(names, options.known_labels.values(), strict=True))
        suggested, marginals = [label for label in known if known[label]], dict[str, float]()
        if desk.model:
            answers = desk.answer(desk.frame(ids), [known], marginals=True)
            assert answers.marginals is not None
            suggested = list(dict.fromkeys(desk.named(answers.sets[0]) + suggested))
            for label, chance in zip(desk.model_labels, answers.marginals[0], strict=True):
                if label:
                    marginals[label] = max(float(chance), marginals.get(label, 0))
        return Suggestion(
            id=options.id,
            features=desk.features(ids)[0],
            labels=stored and list(stored.on),
            suggested=suggested,
            marginals=marginals,
        )


def save_answer(workspace: Workspace, name: str, answer: Answer) -> DatasetDescription:
    store = dataset_store(workspace)
    with open_desk(workspace, name, None) as desk:
        manifest, ledger, id = desk.manifest, desk.ledger, answer.id
        label = answer.label and desk.spelled([answer.label], "`label`")[0]
        part, before = manifest.next_part(), desk.labels_of(id)
        correction = Correction(**dict(part))
        if answer.skip:
            correction.skipped = list({(id, label)} - ledger.skipped)
        else:
            correction.unskipped = list({(id, label)} & ledger.skipped)
            if (after := _answered(desk, answer, label, before)) != before:
                correction.labels = {id: after}
        if correction.labels or correction.skipped or correction.unskipped:
            upgrade(store, name, manifest, part)
            ledger.apply(Step(correction=correction))
            ledger.settle(part, correction, manifest)
            if answer.reviewer and desk.is_open(id, label):
                _hand_back(desk, answer.reviewer, id, label)
            store.append(name, manifest, part if changes_more_than_rows(part) else None, correction)
    return DatasetDescription.of(name, manifest, manifest.latest)


def _answered(
    desk: "Desk", answer: Answer, label: str | None, before: RowLabels | None
) -> RowLabels | None:
    """The row's labels with the answer, unless it would overwrite what its sender never saw."""
    given = answer.labels and desk.spelled(answer.labels, "`labels`")
    seen = None if before is None or label in before.unknown else before.on
    seen = seen and tuple(each for each in seen if label in (None, each))
    expected = (None if labels is None else set(labels) for labels in (answer.was, given))
    if (None if seen is None else set(seen)) not in expected:
        now = "no answer" if seen is None else f"the labels {listing(seen)}" if seen else "no label"
        raise AlreadyAnsweredError(
            f"Row {show(answer.id)} has {now} by now, so this answer was not saved. "
            "To replace that, give it as `was`."
        )
    if label is None:
        if given is None:
            return None
        _check_rules(desk, given)
        is_same = before and not before.unknown and set(before.on) == set(given)
        return before if is_same else RowLabels(tuple(dict.fromkeys(given)))
    on, unknown = before or RowLabels((), tuple(desk.labels))
    on, unknown = (tuple(each for each in own if each != label) for own in (on, unknown))
    after = RowLabels(on + (label,) * bool(given), unknown + (label,) * (given is None))
    if given:
        _check_rules(desk, after.on, is_whole=False)
    return None if set(after.unknown) >= desk.labels.keys() else after


def _check_rules(desk: "Desk", labels: Sequence[str], is_whole: bool = True) -> None:
    """Implied labels may be left out, as training adds them."""
    if (spec := DraftOptions(**desk.manifest.draft.options).rules) is None:
        return
    names = with_ancestors(spec, tuple(dict.fromkeys([*desk.labels, *labels])))
    rules = compile_rules(spec, names)
    rules = rules if is_whole else replace(rules, min_labels=0)
    if not rules.allows(rules.closure(np.isin(names, labels)[None]))[0]:
        answer = f"The labels {listing(labels)}" if labels else "A row with no label"
        raise InvalidDataError(f"{answer} would break the dataset's rules. Choose others.")


def _hand_back(desk: "Desk", reviewer: str, id: str, label: str | None) -> None:
    own = desk.manifest.leases.get(reviewer)
    rows = own.rows if own and own.label == label else {}
    for lease in desk.manifest.leases.values():  # whoever was given it meanwhile
        lease.rows.pop(id, None)
    reason: Reason = "random" if rank(desk.name, id) <= desk.manifest.drawn else "informative"
    until = datetime.now(UTC) + _LEASE
    desk.manifest.leases[reviewer] = Lease(rows={id: reason} | rows, label=label, until=until)


def progress(workspace: Workspace, name: str) -> LabellingProgress:
    store = dataset_store(workspace)
    _, manifest = store.resolve(name)
    with open_ledger(store, name, manifest) as ledger:
        labelled, unknown = len(ledger.rows) - ledger.unlabelled, ledger.unknown_counts
        return LabellingProgress(
            rows=len(ledger.rows),
            labelled=labelled,
            fair=labelled - len(ledger.unfair()),
            skipped=sum(label is None and not ledger.rows[id] for id, label in ledger.skipped),
            counts={label: ledger.counts[label] for label in manifest.labels()},
            unknown={label: unknown[label] for label in manifest.labels() if unknown[label]},
            curve=manifest.draft.curve,
            draft=DraftOptions(**manifest.draft.options),
            warnings=list(fairness_warnings(ledger)),
        )


@contextmanager
def open_desk(workspace: Workspace, name: str, model: str | None) -> Iterator["Desk"]:
    store = dataset_store(workspace)
    _, manifest = store.resolve(name)
    id_column_of(name, manifest, "label rows one by one")
    stored = None if model is None else workspace.cache.current(model)
    with open_ledger(store, name, manifest) as ledger:
        yield Desk(workspace, name, manifest, ledger, stored)


@dataclass
class Desk:
    """A dataset's latest revision with a model, for one request."""

    workspace: Workspace
    name: str
    manifest: Manifest
    ledger: Ledger
    stored_model: ModelFile | None

    # Rows

    @cached_property
    def labels(self) -> Mapping[str, object]:
        return self.manifest.labels()

    def spelled(self, labels: Collection[str], field: str) -> list[str]:
        """A label that has just lost its last row still counts, so that this can be undone."""
        unused = () if self.manifest.is_locked() else self.ledger.counts
        return known_labels(labels, dict.fromkeys([*self.labels, *unused]), field)

    def labels_of(self, id: str) -> RowLabels | None:
        if id not in self.ledger.rows:
            raise InvalidDataError(f"The dataset has no row with the id {show(id)}.")
        return self.ledger.rows[id]

    def is_open(self, id: str, label: str | None) -> bool:
        labels = self.ledger.rows[id]
        is_unknown = labels is None if label is None else labels and label in labels.unknown
        return bool(is_unknown) and (id, label) not in self.ledger.skipped

    def choose(self, count: int, label: str | None, taken: Collection[str]) -> dict[str, Reason]:
        """Random rows come in the order of their ranks, and informative ones from further on."""
        ledger, manifest, rank_of = self.ledger, self.manifest, partial(rank, self.name)
        if ledger.order is None:
            ledger.order = sorted((id for id in ledger.rows if isinstance(id, str)), key=rank_of)
        order, informative = ledger.order, list[str]()

        def free(ids: Iterable[str], most: int) -> list[str]:
            return list(islice((i for i in ids if self.is_open(i, label) and i not in taken), most))

        # Single rows take turns, too.
        wanted = ledger.revision % 2 if count == 1 else count // 2
        if wanted and self.model:
            passed = [*map(rank_of, free(order, count - wanted)), 0 if label else manifest.drawn]
            rest = order[bisect(order, max(passed), key=rank_of) :]
            # Any stretch of a random order is a random sample.
            start = int(np.random.default_rng(ledger.revision).integers(len(rest) + 1))
            candidates = free(rest[start:] + rest[:start], max(_CANDIDATES, 2 * wanted))
            informative = self._informative(candidates, wanted, label)
        random = [id for id in free(order, count) if id not in informative]
        random = random[: count - len(informative)]
        if label is None:
            manifest.drawn = max([manifest.drawn, *map(rank_of, random)])
        chosen: dict[str, Reason] = {}
        for place in range(count):
            chosen |= dict.fromkeys(random[place : place + 1], "random")
            chosen |= dict.fromkeys(informative[place : place + 1], "informative")
        return chosen

    def _informative(self, ids: list[str], count: int, label: str | None) -> list[str]:
        if not ids:
            return []
        frame = self.frame(ids)
        marginals = self.answer(frame, self._known(ids), marginals=True).marginals
        assert marginals is not None
        asked = [own is not None and label in (None, own) for own in self.model_labels]
        places = informative_rows(marginals[:, asked], text_likeness(frame), count)
        return [ids[place] for place in places]

    def _take(self, ids: Sequence[str]) -> pa.Table:
        ledger = self.ledger
        if ledger.features is None:
            table = stored_parts(dataset_store(self.workspace), self.name, self.manifest)
            table = table.drop_columns(list({LABELS, UNKNOWN_LABELS} & {*table.column_names}))
            ledger.features = table.combine_chunks(), {id: n for n, id in enumerate(ledger.rows)}
        table, places = ledger.features
        return table.take(pa.array([places[id] for id in ids], pa.int64()))

    def features(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        table = self._take(ids).drop_columns([self.manifest.id_column])
        rows = zip(ids, *map(python_cells, table.columns), strict=True)
        return [dict(zip(table.column_names, cells, strict=True)) for _, *cells in rows]

    # The model

    @cached_property
    def model(self) -> ModelFile | None:
        file = self.stored_model or load_draft(self.workspace, self.name, self.manifest)
        if file:
            self.workspace.settings.check_encoder(file.card.encoder)
        return file

    @cached_property
    def model_labels(self) -> list[str | None]:
        """What each of the model's labels is called now. None if the dataset lacks it."""
        assert self.model is not None
        names: list[str | None] = list(self.model.card.columns.labels)
        if (source := self.model.card.dataset) and source.name == self.name:
            for part in self.manifest.parts:
                if part.renamed and part.revision > source.revision:
                    names = [name and part.renamed.get(name, name) for name in names]
        return [name if name in self.labels else None for name in names]

    def named(self, flags: Any) -> list[str]:
        return list(dict.fromkeys(filter(None, compress(self.model_labels, flags))))

    def frame(self, ids: Sequence[str]) -> Frame:
        assert self.model is not None
        card, types = self.model.card, self.manifest.types()
        limits = self.workspace.settings
        rows = to_dataset(self._take(ids), FileOptions(), limits, "predict", card.columns, types)
        return embed(rows.frame, card.encoder)

    def answer(self, frame: Frame, known: Sequence[Mapping[str, bool]], marginals: bool) -> Answers:
        assert self.model is not None
        query = Query(marginals=marginals)
        if any(known):
            # Of labels that were merged since, only one need be on.
            first = {label: place for place, label in reversed([*enumerate(self.model_labels)])}
            signs = np.zeros((len(known), len(self.model_labels)), np.int8)
            for row, own in zip(signs, known, strict=True):
                row[[own.get(label or "") is False for label in self.model_labels]] = -1
                row[[first[label] for label in own if own[label] and label in first]] = 1
            query = replace(query, known=signs, allow_empty=True)
        return self.model.model.answer(frame, query)

    def suggested(self, ids: Sequence[str]) -> list[list[str]]:
        if not ids or not self.model:
            return [list((self.ledger.rows[id] or RowLabels(())).on) for id in ids]
        return list(map(self.named, self.answer(self.frame(ids), self._known(ids), False).sets))

    def _known(self, ids: Sequence[str]) -> list[dict[str, bool]]:
        """What is stored of rows that are asked about one label."""
        rows = (self.ledger.rows[id] for id in ids)
        return [dict.fromkeys(labels.on, True) if labels else {} for labels in rows]
