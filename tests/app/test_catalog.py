import errno
from pathlib import Path

import pytest

from app.errors import DamagedFileError
from app.names import Reference
from app.services.models import list_models


def test_deleting_a_model_frees_a_full_disk(workspace, attempt, monkeypatch):
    attempt().execute()
    models, write = workspace.store.models, Path.write_text
    file = models.path(models.resolve(Reference("model")))

    def write_if_there_is_room(path, text):
        if file.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    monkeypatch.setattr(Path, "write_text", write_if_there_is_room)
    models.delete(Reference("model", 1))
    assert not models.index("model").versions


def test_a_damaged_index_affects_its_name_alone(workspace, attempt):
    attempt().execute()
    folder = workspace.store.root / "models" / "broken"
    folder.mkdir()
    (folder / "index.json").write_text('{"versions": ')

    with pytest.raises(DamagedFileError, match="index of 'broken'"):
        workspace.cache.current("broken")
    assert [model.name for model in list_models(workspace.store.models, 9, None)[0]] == ["model"]
