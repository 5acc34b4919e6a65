"""Unlabelled rows, answers, changes to the labels and erasure, against a plain dictionary."""

import random
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest

from app.errors import AlreadyAnsweredError
from app.services.datasets import dataset_store, describe_dataset, labelling, ledger, list_revisions
from app.services.datasets.drafts import basis, is_outdated, remember_options, save_draft
from app.services.datasets.erasure import erase_rows
from app.services.datasets.labels import change_labels
from app.services.datasets.requests import (
    Answer,
    DraftOptions,
    LabelChanges,
    NextOptions,
    SuggestionOptions,
)
from app.services.datasets.rows import read_dataset
from core.monitor import SILENT
from labelset.errors import InvalidDataError, RequestError
from labelset.options import FileOptions, Recipe
from labelset.tables.parsed import DataSummary
from labelset.training import NamedExamples, Provenance, Training
from tests.app.test_additions import Dataset
from tests.fixtures.generate import DATASET_STORE
from tests.service.test_stored_formats import unpack

TAGS = {"red": "", "green": "grass", "blue": ""}
WORDS = ["apple", "river", "stone", "cloud", "horse", "table", "light", "paper", "music"]


def truth(id):
    return [tag for place, tag in enumerate(TAGS) if int(id) >> place & 1]


def text(id):
    return " ".join([*truth(id), *random.Random(int(id)).sample(WORDS, 5), f"secret{id}x"])


class Pool(Dataset):
    def fill(self, count):
        lines = (f"{id},{text(id)}" for id in range(1, count + 1))
        self.add("id,text", *lines, id_column="id", label_descriptions=TAGS)
        return self

    def next(self, limit=1, **options):
        options = NextOptions(limit=limit, **options)
        return labelling.next_rows(self.workspace, self.name, options).items

    def answer(self, id, labels=None, **fields):
        return labelling.save_answer(
            self.workspace, self.name, Answer(id=id, labels=labels, **fields)
        )

    def suggest(self, id, **known):
        options = SuggestionOptions(id=id, known_labels=known)
        return labelling.suggest(self.workspace, self.name, options)

    def change(self, **changes):
        return change_labels(self.workspace, self.name, LabelChanges(**changes))

    def erase(self, *ids):
        return erase_rows(self.workspace, self.name, ids)

    def progress(self):
        return labelling.progress(self.workspace, self.name)

    def describe(self, revision=""):
        return describe_dataset(self.workspace, self.name + revision)

    def manifest(self):
        return dataset_store(self.workspace).find(self.name)

    def state(self, revision=""):
        return {
            row["id"]: row["labels"] is not None
            and (set(row["labels"]), set(row.get("unknown_labels") or ()))
            for row in self.rows(revision)
        }

    def fit(self):
        dataset, rows = read_dataset(self.workspace, self.name, FileOptions(), "train", None)
        source = Provenance(data=DataSummary.of(rows), fingerprint="", warnings=[], dataset=dataset)
        recipe = Recipe(params={"effort": "fast"})
        return Training(NamedExamples.of(rows), recipe, 0, None, None).fit(source, SILENT)

    def retrain(self):
        save_draft(self.workspace, file := self.fit(), self.progress().fair, basis(self.manifest()))
        return file

    def contents(self):
        """All that its files hold, as text."""
        files = [f for f in (self.workspace.settings.store / "datasets").rglob("*") if f.is_file()]
        return "".join(
            str(pq.read_table(f).to_pylist()) if f.suffix == ".parquet" else repr(f.read_bytes())
            for f in files
        )


@pytest.fixture
def empty(workspace):
    return Pool(workspace)


@pytest.fixture
def pool(empty):
    return empty.fill(200)


# Unlabelled rows


@pytest.mark.parametrize(
    ("lines", "options", "id_column"),
    [
        (["text", "a b", "c d"], {}, "id"),
        (["id,text", "7,a b", "9,c d"], {}, "id"),
        (["id,text", "7,a b", "7,c d"], {}, "row_id"),
        (["text,tags", "a b,", "c d,"], {"labels": ["tags"]}, "id"),
        (["text,tags", "a b,?", "c d,?"], {"labels": ["tags"]}, "id"),
        (["text,red", "a b,x", "c d,y"], {}, "id"),
    ],
)
def test_rows_with_no_labels_are_kept_and_get_ids(empty, lines, options, id_column):
    added = empty.add(*lines, label_descriptions=TAGS, **options)
    assert (added.rows, added.unlabelled_rows, added.id_column) == (2, 2, id_column)
    assert (added.labels, added.label_descriptions) == (list(TAGS), TAGS)
    first, second = empty.next(5)
    assert {first.features["text"], second.features["text"]} == {"a b", "c d"}
    assert empty.post([{id_column: first.id}], [["red"]]).unlabelled_rows == 1
    assert [row.id for row in empty.next(5)] == [second.id]


def test_later_rows_get_the_next_free_numbers(empty):
    empty.add("text", "a b", "c d", label_descriptions=TAGS)
    empty.add("id,text,labels", "4,e f,red", ",g h,?")
    assert empty.add("text", "i j").unlabelled_rows == 4
    assert [row["id"] for row in empty.rows()] == ["1", "2", "4", "3", "5"]


def test_without_declared_labels_such_rows_are_left_out_as_ever(empty):
    added = empty.add("text,tags", "a b,red", "c d,?", labels=["tags"])
    assert (added.rows, added.id_column) == (1, None)
    assert "give `label_descriptions`" in added.warnings[0]
    with pytest.raises(RequestError, match="needs ids"):
        empty.next()


@pytest.mark.parametrize("format", ["csv", "xlsx", "parquet"])
def test_an_export_tells_unlabelled_rows_from_rows_with_no_label(empty, format):
    empty.fill(4).answer("1", [])
    empty.answer("2", ["red"])
    empty.change(add={"new": ""})
    empty.answer("3", ["new"])
    before = empty.state()
    empty.export(format)
    copy = Pool(empty.workspace, "copy")
    copy.upload(["labels"], id_column="id", label_descriptions=TAGS)
    assert copy.state() == before
    assert before["4"] is False


def test_sending_the_pool_again_undoes_no_answer(pool):
    pool.answer("3", ["red"])
    pool.fill(201)
    assert pool.add("id,labels", "3,?", "4,blue").unlabelled_rows == 199
    assert (pool.state()["3"], pool.state()["4"]) == (({"red"}, set()), ({"blue"}, set()))


def test_a_column_for_one_label_leaves_the_others_of_an_unlabelled_row_unknown(pool):
    pool.add("id,red", "3,1", "4,0")
    assert pool.state()["3"] == ({"red"}, {"green", "blue"})


def test_training_knows_the_descriptions_and_the_unlabelled_rows(pool):
    assert len(pool.trained()) == 0
    pool.answer("8", [])
    rows = pool.trained()
    assert (len(rows), len(rows.unlabelled), rows.schema.descriptions) == (1, 199, TAGS)


# Answers


def test_two_people_get_different_rows_and_keep_theirs(pool):
    pool.retrain()
    given = {who: [row.id for row in pool.next(15, reviewer=who)] for who in ("ann", "bo")}
    others = [row.id for row in pool.next(200)]
    assert len({*given["ann"], *given["bo"], *others}) == 30 + len(others) == 200
    pool.answer(given["ann"][0], [])
    assert [row.id for row in pool.next(14, reviewer="ann")] == given["ann"][1:]


def test_rows_that_are_held_too_long_go_to_others(pool, monkeypatch):
    monkeypatch.setattr(labelling, "_LEASE", timedelta(0))
    assert pool.next(reviewer="ann") == pool.next(reviewer="bo")


def test_an_answer_never_overwrites_one_unseen(pool):
    saved = pool.answer("5", ["red"])
    assert pool.answer("5", ["red"]) == saved
    for stale in ({"labels": ["blue"]}, {"labels": [], "was": ["green"]}, {"was": ["blue"]}):
        with pytest.raises(AlreadyAnsweredError, match="has the labels 'red' by now"):
            pool.answer("5", **stale)
    pool.answer("5", ["blue"], was=["red"])
    assert pool.suggest("5").labels == ["blue"]
    with pytest.raises(InvalidDataError, match="Did you mean 'green'"):
        pool.answer("6", ["gren"])


def test_an_answer_or_a_skip_can_be_taken_back(pool):
    first, second, third = (row.id for row in pool.next(3, reviewer="ann"))
    pool.answer(first, ["red"])
    pool.answer(second, skip=True)
    assert (pool.next(reviewer="ann")[0].id, pool.progress().skipped) == (third, 1)
    pool.answer(second, reviewer="ann")
    assert pool.answer(first, was=["red"], reviewer="ann").unlabelled_rows == 200
    assert [row.id for row in pool.next(3, reviewer="ann")] == [first, second, third]


def test_an_added_label_is_asked_about_alone(pool):
    for id in "123":
        pool.answer(id, truth(id))
    pool.retrain()
    pool.change(add={"new": "the latest"})
    assert {row.id for row in pool.next(9, label="new")} == set("123")
    pool.answer("1", ["new"], label="new")
    pool.answer("2", [], label="new")
    with pytest.raises(AlreadyAnsweredError):
        pool.answer("2", ["new"], label="new")
    assert [pool.state()[id] for id in "123"] == [
        ({"red", "new"}, set()),
        ({"green"}, set()),
        ({"red", "green"}, {"new"}),
    ]
    pool.answer("1", was=["new"], label="new")
    assert pool.progress().unknown == {"new": 2}


def test_answers_hardly_grow_the_manifest_and_every_revision_stays(pool):
    size = len(pool.manifest().stored)
    for id in range(1, 193):
        pool.answer(str(id), truth(id))
    assert len(pool.manifest().stored) < size + 1_000
    assert (pool.describe("@71").unlabelled_rows, len(pool.trained("@71"))) == (130, 70)
    assert list_revisions(pool.workspace, "d")[0].summary == "192 corrections"


def test_an_answer_that_breaks_off_leaves_no_trace(pool, monkeypatch):
    pool.answer("1", [])
    with monkeypatch.context() as patched:
        patched.setattr(pool.workspace.store.blobs, "swap", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pool.answer("2", ["red"])
    assert pool.answer("2", ["blue"]).unlabelled_rows == 198


def test_rules_bind_answers_and_follow_a_renaming(pool):
    rules = {"exclusive": [["red", "blue"]]}
    remember_options(pool.workspace, "d", DraftOptions(rules=rules))
    pool.change(rename={"red": "pink"})
    with pytest.raises(InvalidDataError, match="break the dataset's rules"):
        pool.answer("1", ["pink", "blue"])
    assert pool.answer("1", ["pink", "green"]).unlabelled_rows == 199


# Fair rows and the draft


def test_scores_rest_on_the_random_rows_alone(pool):
    pool.retrain()
    asked = pool.next(60)
    reasons = [row.reason for row in asked]
    assert reasons.count("random") == reasons.count("informative") == 30
    for row in asked:
        pool.answer(row.id, truth(row.id))
    unasked = next(id for id, labels in pool.state().items() if not labels)
    pool.post([{"id": unasked}], [truth(unasked)])
    rows = pool.trained()
    fair = set(np.array(rows.ids)[rows.fair])
    assert fair == {row.id for row in asked if row.reason == "random"}
    assert pool.retrain().model.held_out.bin_rows.sum() == 30
    _, measured = read_dataset(pool.workspace, "d", FileOptions(), "evaluate", rows.schema)
    assert set(measured.ids) == fair
    assert pool.progress().curve[-1].micro_f1 > 0.9


def test_the_fair_rows_are_a_prefix_of_one_random_order(pool):
    """Otherwise they would lack the hard rows, which were taken out first."""
    pool.retrain()
    for _ in range(4):
        for row in pool.next(30):
            pool.answer(row.id, truth(row.id))
    rows = pool.trained()
    order = sorted(map(str, range(1, 201)), key=lambda id: ledger.rank("d", id))
    assert set(np.array(rows.ids)[rows.fair]) == set(order[: rows.fair.sum()])
    assert 60 < rows.fair.sum() < 120


def test_rows_added_later_are_fair_only_if_picked_at_random(pool):
    for row in pool.next(100):
        pool.answer(row.id, truth(row.id))
    pool.fill(400).retrain()
    for row in pool.next(20):
        pool.answer(row.id, truth(row.id))
    assert pool.progress().fair == 110


def test_skipping_many_random_rows_is_warned_of(pool):
    for place, row in enumerate(pool.next(20)):
        pool.answer(row.id, **({"skip": True} if place < 5 else {"labels": truth(row.id)}))
    (warning,) = pool.progress().warnings
    assert warning.startswith("5 of the 20 random rows have no answer")
    assert warning in pool.trained().warnings


def test_the_draft_is_replaced_and_its_labels_follow_the_datasets(pool):
    pool.retrain()
    for id in range(1, 41):
        assert is_outdated(pool.manifest()) == (id > 10)
        pool.answer(str(id), truth(id))
    pool.retrain()
    assert len(list(pool.workspace.settings.store.rglob("*.safetensors"))) == 1
    assert [point.labelled for point in pool.progress().curve] == [0, 40]
    assert pool.suggest("47").suggested == ["red", "green", "blue"]
    assert pool.suggest("47", green=False).suggested == ["red", "blue"]
    pool.change(rename={"red": "pink"}, remove=["blue"], add={"new": ""})
    assert pool.suggest("47", new=True).suggested == ["pink", "green", "new"]
    assert is_outdated(pool.manifest())


# Labels


def test_a_label_that_no_row_has_is_listed_only_if_declared(empty):
    empty.add("id,x,tags", "1,5,a", "2,6,b|typo", labels=["tags"], id_column="id")
    assert empty.add("id,tags", "2,b").labels == ["a", "b"]
    empty.change(add={"a": "kept"})
    assert empty.add("id,x,tags", "1,5,c").labels == ["a", "b", "c"]
    assert empty.describe("@1").labels == ["a", "b", "typo"]


def test_locked_labels_refuse_others(pool):
    assert pool.change(locked=True).locked
    assert "Did you mean 'green'" in pool.refusal("id,labels", "1,gren")
    assert "locked" in pool.refusal("id,text", "900,a b", label_descriptions={"new": ""})
    assert pool.change(add={"new": ""}).locked
    pool.change(locked=False)
    assert "gren" in pool.add("id,labels", "1,gren").labels


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rename": {"gren": "x"}}, "Did you mean 'green'"),
        ({"rename": {"red": "x"}, "remove": ["red"]}, "not both"),
        ({"rename": {"red": " "}}, "blank"),
        ({"remove": list(TAGS)}, "no label"),
    ],
)
def test_a_senseless_change_is_refused(pool, changes, message):
    with pytest.raises(InvalidDataError, match=message):
        pool.change(**changes)
    assert pool.describe().revision == 1


def test_merged_labels_keep_a_description(pool):
    merged = pool.change(rename={"green": "red", "blue": "navy"})
    assert merged.label_descriptions == {"red": "grass", "navy": ""}
    assert pool.change(rename={"red": "navy", "navy": "red"}).label_descriptions["navy"] == "grass"


# Erasure


def test_erasure_leaves_nothing_of_a_row(empty):
    empty.fill(80).post([{"id": "p-77", "text": "first wording"}], [["rare"]])
    empty.post([{"id": "p-77", "text": "second wording"}], [["rare"]])
    empty.answer("p-77", ["red", "rare"], was=["rare"])
    for id in range(1, 71):
        empty.answer(str(id), truth(id))
    late, its_basis = empty.retrain(), basis(empty.manifest())
    assert all(word in empty.contents() for word in ("p-77", "wording", "rare"))

    erasure = empty.erase("p-77", "nobody")
    assert (erasure.erased, erasure.rows, erasure.labels) == (1, 80, list(TAGS))
    assert "'nobody'" in erasure.warnings[0]
    save_draft(empty.workspace, late, 0, its_basis)
    assert not any(word in empty.contents() for word in ("p-77", "wording", "rare"))
    assert empty.post([{"id": "p-77", "text": "back"}], [[]]).rows == 81


@pytest.mark.parametrize("moment", ["put", "swap", "delete"])
def test_an_erasure_that_is_killed_is_whole_or_absent(pool, monkeypatch, moment):
    with monkeypatch.context() as patched:
        patched.setattr(pool.workspace.store.blobs, moment, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pool.erase("7")
    assert len(pool.rows()) == pool.describe().rows == (199 if moment == "delete" else 200)
    pool.answer("1", []) if moment == "delete" else pool.erase("7")
    assert "secret7x" not in pool.contents()
    assert len(list(pool.workspace.settings.store.rglob("*.parquet"))) == 1


def test_a_dataset_can_lose_all_its_rows_and_get_others(empty):
    assert empty.fill(2).erase("1", "2").rows == 0
    assert empty.rows() == empty.next() == []
    assert empty.fill(3).describe().unlabelled_rows == 3


def test_a_dataset_of_the_second_release_can_be_renamed_and_erased_from(workspace):
    unpack(DATASET_STORE, workspace.settings.store)
    old = Pool(workspace, "mixed")
    first, second, *_ = before = old.labels()
    old.erase(first)
    assert old.labels() == {id: labels for id, labels in before.items() if id != first}
    assert first not in old.labels("@1")
    assert len(old.labels("@1")) == old.describe("@1").rows
    old.change(rename=dict.fromkeys(old.describe().labels, "one"))
    assert old.answer(second, [], was=list(old.labels()[second])).labels == ["one"]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_gives_what_a_dictionary_does(empty, seed, monkeypatch):
    monkeypatch.setattr("app.store.datasets._ROWS_PER_PAGE", 3)
    rng, now = random.Random(seed), dict.fromkeys(map(str, range(1, 13)), False)
    history = {1: dict(now)}
    empty.fill(12)
    for step in range(40):
        labels, id = empty.describe().labels, rng.choice(list(now))
        some = rng.sample(labels, rng.randrange(3))
        match rng.choice(["answer"] * 3 + ["correct", "replace", "add", "rename", "erase"]):
            case "answer":
                empty.answer(id, some, was=list(now[id][0]) if now[id] else None)
                now[id] = set(some), set()
            case "correct":
                empty.post([{"id": id}], [[*some, f"free{step}"]])
                now[id] = {*some, f"free{step}"}, set()
            case "replace":
                empty.post([{"id": id, "text": "new words"}], [some])
                now[id] = set(some), set()
            case "add":
                empty.change(add={f"new{step}": ""})
                now = {i: row and (row[0], {*row[1], f"new{step}"}) for i, row in now.items()}
            case "rename" if len(empty.describe().label_descriptions) > 3:
                old, new = rng.choice(labels), rng.choice([*labels, f"other{step}", None])
                empty.change(**({"rename": {old: new}} if new else {"remove": [old]}))
                for i, row in now.items():
                    if row:
                        on, unknown = ({new if n == old else n for n in s} - {None} for s in row)
                        now[i] = on, unknown - on
            case "erase" if len(now) > 4:
                empty.erase(id)
                for state in (now, *history.values()):
                    state.pop(id, None)
        history[empty.describe().revision] = dict(now)
        if step % 7 == 0:
            ledger._LEDGERS.clear()
    for revision, expected in history.items():
        described = empty.describe(f"@{revision}")
        assert empty.state(f"@{revision}") == expected
        assert described.rows == len(expected)
        assert described.unlabelled_rows == [*expected.values()].count(False)
        used = {label for row in expected.values() if row for label in row[0]}
        assert set(described.labels) == used | described.label_descriptions.keys()


def test_a_label_column_is_still_read_once_its_label_is_gone(empty):
    empty.add("id,x,a,b,c", "1,5,1,0,0", "2,6,0,1,1", labels=["a", "b", "c"], id_column="id")
    assert empty.add("id,c", "2,0").labels == ["a", "b"]
    empty.change(rename={"a": "first"})
    empty.add("id,x,first,b,c", "3,7,1,0,1")
    empty.add("id,c", "1,1")
    assert empty.labels() == {"1": {"first", "c"}, "2": {"b"}, "3": {"first", "c"}}
    assert "New labels" in empty.add("id,x,a,b,c", "4,7,1,0,0").warnings[0]
