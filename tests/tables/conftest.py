import pytest

from labelset.tables.columns import frame
from labelset.tables.formats import parquet, python_values, text_file
from labelset.tables.formats.arff import rows as arff_rows
from labelset.tables.formats.csv import reader as csv_reader
from tests.tables.writers import WRITERS


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few rows span many blocks, as a large file's do."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 16)
    monkeypatch.setattr(csv_reader, "BATCH_BYTES_PER_COLUMN", 1)
    for module in (arff_rows, frame, parquet, python_values):
        monkeypatch.setattr(module, "BATCH_CELLS", 4)
    for module in (parquet, python_values):
        monkeypatch.setattr(module, "FEWEST_BATCH_ROWS", 2)
