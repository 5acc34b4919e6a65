import pytest

from app.serving.workspace import Workspace
from app.settings import Settings


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(Settings(store=tmp_path / "store", database_url=None))
