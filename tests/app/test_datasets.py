from dataclasses import replace

import numpy as np
import pytest

from app.services.datasets import describe_dataset
from app.services.datasets.rows import add_rows, read_dataset
from app.services.sources import InlineRows, UploadedFile
from labelset.errors import InvalidDataError, LimitExceededError
from labelset.tables import FileOptions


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


def test_an_addition_reads_no_earlier_part(workspace):
    add(workspace, range(50))
    next(workspace.settings.store.rglob("*.parquet")).unlink()
    assert add(workspace, [49, 50]).rows == 51


def test_an_addition_that_breaks_off_leaves_no_trace(workspace, monkeypatch):
    add(workspace, [1, 2])
    blobs, write = workspace.store.blobs, workspace.store.blobs.write

    def fail_at_the_manifest(key, content):
        if key.endswith("manifest.json"):
            raise OSError("the power failed")
        write(key, content)

    with monkeypatch.context() as patched:
        patched.setattr(blobs, "write", fail_at_the_manifest)
        with pytest.raises(OSError, match="power"):
            add(workspace, [2, 3, 4], 1)
    assert add(workspace, [4], 2).rows == 3
    assert stored(workspace) == {1: 0, 2: 0, 4: 2}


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
