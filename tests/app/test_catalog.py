"""No version is ever replaced, or its number reused, whatever happens to the index."""

import errno
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from app.errors import ModelNotFoundError, UnavailableError
from app.settings import Settings
from app.store.layout import open_store
from labelset.archive import read_archive, write_archive
from labelset.errors import DamagedFileError
from labelset.names import ModelVersion, Reference
from tests.conftest import ROOT

RECORDED = ROOT / "tests/fixtures/models"


@pytest.fixture
def store(tmp_path):
    return open_store(Settings(store=tmp_path, database_url=None))


@pytest.fixture
def models(store):
    return store.models


@pytest.fixture
def index_file(tmp_path):
    return tmp_path / "models/model/index.json"


@pytest.fixture
def publish(store):
    def publish(algorithm, job=None):
        with store.scratch_file() as file:
            shutil.copy(RECORDED / f"{algorithm}.safetensors", file)
            return store.models.publish("model", file, algorithm, job).version

    return publish


def algorithms(models):
    """By version, as the index lists them, which must be what the files hold."""
    listed = {v: entry.algorithm for v, entry in models.index("model").versions.items()}
    assert listed == {v: models.load(ModelVersion("model", v)).card.algorithm for v in listed}
    return listed


DAMAGE = {
    "missing": lambda file, backup: file.unlink(),
    "empty": lambda file, backup: file.write_bytes(b""),
    "torn": lambda file, backup: file.write_bytes(file.read_bytes()[:40]),
    "binary": lambda file, backup: file.write_bytes(b"\xff\x00" * 9),
    "hollow": lambda file, backup: file.write_bytes(b"{}"),
    "restored": lambda file, backup: file.write_bytes(backup),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_index_is_rebuilt_from_the_files(models, publish, index_file, damage):
    assert (publish("br"), publish("bcc")) == (1, 2)
    backup = index_file.read_bytes()
    assert (publish("cc"), publish("pcc")) == (3, 4)
    for version in (2, 4):
        models.delete(Reference("model", version))
    damage(index_file, backup)

    assert models.names() == ["model"]
    assert algorithms(models) == {1: "br", 3: "cc"}
    damage(index_file, backup)
    assert publish("mcc") == 5
    assert algorithms(models) == {1: "br", 3: "cc", 5: "mcc"}
    damage(index_file, backup)
    models.delete(Reference("model"))
    assert not list(index_file.parent.glob("*.safetensors"))


def test_a_restored_index_keeps_the_aliases_whose_versions_remain(models, publish, index_file):
    for alias in ("live", "trial"):
        models.set_alias(ModelVersion("model", publish("br")), alias)
    backup = index_file.read_bytes()
    models.remove_alias("model", "trial")
    models.delete(Reference("model", 2))
    index_file.write_bytes(backup)
    assert models.index("model").aliases == {"live": 1}


def test_a_deleted_version_returns_with_its_file_and_index(models, publish, index_file, tmp_path):
    publish("br"), publish("cc")
    shutil.copytree(index_file.parent, tmp_path / "backup")
    models.delete(Reference("model", 1))
    shutil.copytree(tmp_path / "backup", index_file.parent, dirs_exist_ok=True)
    models.delete(Reference("model", 2))
    assert algorithms(models) == {1: "br"}


def test_a_damaged_file_stays_listed_and_can_be_deleted(models, publish, index_file):
    publish("br"), publish("cc")
    index_file.unlink()
    index_file.with_name("v2.safetensors").write_bytes(b"torn")

    with pytest.raises(DamagedFileError, match="model@2"):
        models.load(models.resolve(Reference("model")))
    models.delete(Reference("model", 2))
    assert algorithms(models) == {1: "br"}


def test_the_index_of_a_later_release_is_left_alone(publish, index_file):
    publish("br")
    index_file.write_text('{"format": 2}')
    with pytest.raises(DamagedFileError, match="later release"):
        publish("cc")
    assert index_file.read_text() == '{"format": 2}'


def test_a_job_that_died_before_adding_its_file_keeps_the_number(
    store, models, publish, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(store.blobs, "put", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            publish("br", "dead")
    assert publish("cc", "other") == 2
    assert models.published_by("model", "dead") is None
    assert publish("br", "dead") == publish("br", "dead") == 1


def test_deleting_a_model_frees_a_full_disk(models, publish, index_file, monkeypatch):
    publish("br")
    write = Path.write_bytes

    def write_if_there_is_room(path, content):
        if index_file.with_name("v1.safetensors").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_if_there_is_room)
    models.delete(Reference("model", 1))
    with pytest.raises(ModelNotFoundError):
        models.resolve(Reference("model"))


@pytest.fixture
def lose_lock(store, monkeypatch):
    """Lets another writer in just before one call to the blobs, as a lost lock would."""

    def lose_lock(before, intruder):
        def intrude(*arguments):
            monkeypatch.setattr(store.blobs, before, call)
            intruder()
            return call(*arguments)

        call = getattr(store.blobs, before)
        monkeypatch.setattr(store.blobs, before, intrude)
        monkeypatch.setattr(store.locks, "holding", lambda _: nullcontext())

    return lose_lock


def test_a_writer_that_lost_its_lock_undoes_nothing(models, publish, lose_lock):
    publish("br")
    lose_lock("put", lambda: models.set_alias(ModelVersion("model", 1), "live"))
    assert publish("cc") == 2
    assert models.index("model").aliases == {"live": 1}
    assert algorithms(models) == {1: "br", 2: "cc"}


def test_two_jobs_that_both_think_they_hold_the_lock_each_add_a_version(models, publish, lose_lock):
    lose_lock("put", lambda: publish("cc", "quick"))
    assert publish("br", "slow") == 1
    assert algorithms(models) == {1: "br", 2: "cc"}
    assert [models.published_by("model", job).version for job in ("slow", "quick")] == [1, 2]


def test_a_deletion_that_lost_its_lock_spares_what_gained_an_alias(models, publish, lose_lock):
    publish("br")
    lose_lock("write", lambda: models.set_alias(ModelVersion("model", 1), "live"))
    with pytest.raises(UnavailableError, match="at the same time"):
        models.delete(Reference("model", 1))
    assert algorithms(models) == {1: "br"}


NOVELTIES = {
    "kind": lambda document: document["model"].update(kind="invented"),
    "algorithm": lambda document: document["card"].update(algorithm="invented"),
    "field": lambda document: document["card"]["columns"]["features"][0].update(invented=True),
}


@pytest.mark.parametrize("novelty", NOVELTIES.values(), ids=NOVELTIES)
def test_a_model_of_a_later_release_opens_or_says_what_it_needs(
    models, publish, index_file, novelty
):
    version, path = ModelVersion("model", publish("br")), index_file.with_name("v1.safetensors")
    state = read_archive(path, "model")
    state.document["card"]["release"] = "99.0.0"
    write_archive(path, "model", state)
    assert models.load(version).card.release == "99.0.0"

    novelty(state.document)
    write_archive(path, "model", state)
    with pytest.raises(DamagedFileError, match="needs a later release") as refusal:
        models.load(version)
    assert "backup" not in str(refusal.value)
