from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from app.errors import UnavailableError
from app.services.datasets import describe_dataset
from app.services.datasets.adding import add_rows
from app.services.datasets.rows import read_dataset
from labelset.errors import DamagedFileError, InvalidDataError, LimitExceededError
from labelset.options import FileOptions
from labelset.sources import InlineRows, UploadedFile


def add(workspace, ids, value=0):
    features = [{"id": int(id), "x": value + 0.5} for id in ids]
    body = {"features": features, "labels": [["a"]] * len(ids), "id_column": "id"}
    return add_rows(workspace, "rows", InlineRows(body), None)


def stored(workspace):
    _, dataset = read_dataset(workspace, "rows", FileOptions(), "train", None)
    return dict(zip(map(int, dataset.ids), dataset.values[:, 0] - 0.5, strict=True))


def test_a_dataset_behaves_as_a_dictionary_of_its_ids(workspace):
    random, expected = np.random.default_rng(0), {}
    for step in range(40):
        ids = random.choice(300, random.integers(1, 30), replace=False)
        expected |= dict.fromkeys(ids.tolist(), step)
        assert add(workspace, ids, step).rows == len(expected)
    assert stored(workspace) == expected
    assert len(list(workspace.settings.store.rglob("*.ids"))) <= np.log2(len(expected))


def test_an_addition_of_new_rows_reads_no_earlier_part(workspace):
    add(workspace, range(50))
    next(workspace.settings.store.rglob("*.parquet")).unlink()
    assert add(workspace, [50, 51]).rows == 52


def test_an_addition_that_breaks_off_leaves_no_trace(workspace, monkeypatch):
    add(workspace, [1, 2])
    with monkeypatch.context() as patched:
        patched.setattr(workspace.store.blobs, "swap", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            add(workspace, [2, 3, 4], 1)
    assert add(workspace, [4], 2).rows == 3
    assert stored(workspace) == {1: 0, 2: 0, 4: 2}
    assert len(list(workspace.settings.store.rglob("*.parquet"))) == 2


@pytest.mark.parametrize("first", [[], [1]])
@pytest.mark.parametrize("moment", ["put", "swap"])
def test_an_addition_that_lost_its_lock_undoes_no_other(workspace, monkeypatch, first, moment):
    def let_another_in(*arguments):
        monkeypatch.setattr(blobs, moment, call)
        assert add(workspace, [7, 8], 1).rows == len(first) + 2
        return call(*arguments)

    if first:
        add(workspace, first)
    blobs, call = workspace.store.blobs, getattr(workspace.store.blobs, moment)
    monkeypatch.setattr(workspace.store.locks, "holding", lambda _: nullcontext())
    monkeypatch.setattr(blobs, moment, let_another_in)
    with pytest.raises(UnavailableError, match="Send this one again"):
        add(workspace, [2, 3, 4], 2)

    assert stored(workspace) == {**dict.fromkeys(first, 0), 7: 1, 8: 1}
    assert add(workspace, [2, 3, 4, 7], 2).rows == len(stored(workspace)) == len(first) + 5
    assert len(list(workspace.settings.store.rglob("*.parquet"))) == len(first) + 2


def test_an_addition_whose_reply_was_lost_counts_once(workspace, monkeypatch):
    def swap_twice(*arguments):
        monkeypatch.undo()
        workspace.store.blobs.swap(*arguments)
        add(workspace, [2], 1)
        workspace.store.blobs.swap(*arguments)

    monkeypatch.setattr(workspace.store.blobs, "swap", swap_twice)
    assert add(workspace, [1]).revision == 1
    assert stored(workspace) == {1: 0, 2: 1}


def test_a_dataset_of_a_later_release_says_so(workspace):
    add(workspace, [1])
    next(workspace.settings.store.rglob("manifest.json")).write_text('{"format": 99}')
    with pytest.raises(DamagedFileError, match="needs a later release"):
        add(workspace, [2])


def test_a_dataset_is_bounded(workspace):
    size = add(workspace, [1]).bytes
    settings = workspace.settings.model_copy(update={"max_dataset_bytes": size + 10})
    with pytest.raises(LimitExceededError, match="LABELSET_MAX_DATASET_BYTES"):
        add(replace(workspace, settings=settings), [2])
    assert describe_dataset(workspace, "rows").revision == 1


def test_vectors_keep_their_size_and_join_across_formats(workspace, tmp_path):
    def add_vectors(*vectors):
        body = {"features": [{"v": v} for v in vectors], "labels": [["a"]] * len(vectors)}
        add_rows(workspace, "rows", InlineRows(body), None)

    add_vectors([1, 2, 3.5], [0, 2, 1])
    with pytest.raises(InvalidDataError, match="'v' have 2 numbers, and the dataset's 3"):
        add_vectors([1, 2])
    (file := tmp_path / "more.csv").write_text('v,tags\n"[7, 8, 9]",b\n')
    add_rows(workspace, "rows", UploadedFile(file, FileOptions(label_columns=("tags",))), None)
    _, dataset = read_dataset(workspace, "rows", FileOptions(), "train", None)
    assert dataset.frame.typed[0].values.tolist() == [[1, 2, 3.5], [0, 2, 1], [7, 8, 9]]
