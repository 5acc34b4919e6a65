import pytest

from labelset.tables.columns import reader
from labelset.tables.formats import arff, batches, csv, parquet, source
from tests.tables.writers import WRITERS


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few rows span many blocks, as a large file's do."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 16)
    monkeypatch.setattr(csv, "BATCH_BYTES_PER_COLUMN", 1)
    for module in (arff, reader, parquet, batches):
        monkeypatch.setattr(module, "BATCH_CELLS", 4)
    for module in (parquet, batches):
        monkeypatch.setattr(module, "FEWEST_BATCH_ROWS", 2)
