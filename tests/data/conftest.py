import pytest

from app.data import features
from app.data.formats import arff_rows, csv_file, libsvm, parquet, python_values, text_file
from tests.data.writers import WRITERS


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few rows span many blocks, as a large file's do."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 16)
    monkeypatch.setattr(features, "_CACHED_CELLS", 8)
    monkeypatch.setattr(csv_file, "BATCH_BYTES_PER_COLUMN", 1)
    for module in (arff_rows, libsvm, parquet, python_values):
        monkeypatch.setattr(module, "BATCH_CELLS", 4)
    for module in (parquet, python_values):
        monkeypatch.setattr(module, "FEWEST_BATCH_ROWS", 2)
