"""The batcher, the references and the cache, without a server."""

import asyncio
import threading
from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest

from app.errors import ModelNotFoundError, UnavailableError
from app.serving import cache
from app.serving.batcher import Batcher, batch_key, workload
from app.serving.cache import ModelCache, References
from app.settings import Settings
from core import ALGORITHMS
from core.frame import Frame, Texts, objects
from core.model import Model
from core.query.types import Query
from core.state import State
from labelset.model_file import ModelFile
from labelset.names import ModelVersion
from tests.service.processes import eventually
from tests.service.support import ROWS

VALUES = np.array(ROWS["features"], np.float32)


@pytest.mark.parametrize(("seconds_per_row", "batches"), [(1e-6, [9]), (1.2e-3, [4, 4, 1])])
def test_requests_that_arrive_together_share_batches_of_bounded_cost(
    monkeypatch, seconds_per_row, batches
):
    model = ALGORITHMS["br"]().fit(VALUES, ROWS["labels"]).model_
    frames = [Frame(VALUES[:9][start : start + 2]) for start in range(0, 9, 2)]
    expected = [model.answer(frame).log_probability for frame in frames]
    seen, answer = [], Model.answer
    monkeypatch.setattr(Model, "answer", lambda m, v, q: seen.append(len(v)) or answer(m, v, q))

    async def ask_together():
        batcher = Batcher()
        batcher.record(1, seconds_per_row)
        return await asyncio.gather(*(batcher.answer(model, frame, Query()) for frame in frames))

    for got, wanted in zip(asyncio.run(ask_together()), expected, strict=True):
        assert got.log_probability == pytest.approx(wanted, abs=1e-5)
    assert seen == batches


def test_a_batcher_is_closed_until_proven_quick_and_tolerates_one_slow_call():
    batcher = Batcher()
    assert not batcher.fits_time_budget(1)
    batcher.record(1, 0.0002)
    batcher.record(1, 0.01)
    assert batcher.fits_time_budget(1)
    batcher.record(1, 1.0)
    assert not batcher.fits_time_budget(1)


def test_a_long_text_counts_as_many_rows():
    def row(text):
        return Frame(np.zeros((1, 1), np.float32), {0: Texts(objects([text]))})

    assert workload(row("short")) < 2 < 100 < workload(row("word " * 10_000))


def test_queries_that_differ_in_any_field_never_share_a_batch():
    others = {
        "objective": "hamming",
        "top_k": 2,
        "marginals": True,
        "allow_empty": False,
        "known": np.zeros((1, 2), np.int8),
        "thresholds": np.array([0.1, 0.5]),
        "top_labels": 2,
        "accept": 0.9,
        "coverage": 0.9,
        "precision": 0.9,
    }
    assert others.keys() == {field.name for field in fields(Query)}
    queries = [Query(), Query(thresholds=np.array([0.5, 0.1]))]
    queries += [Query(**{name: value}) for name, value in others.items()]
    assert len(set(map(batch_key, queries))) == len(queries)
    assert batch_key(Query(thresholds=np.array([0.5, 0.1]))) == batch_key(queries[1])


class StubCatalog:
    """Resolves any name to `version`, unless it is told to fail or to hang."""

    def __init__(self):
        self.version, self.error, self.lookups = 1, None, 0
        self.is_answering = threading.Event()
        self.is_answering.set()

    def resolve(self, reference):
        self.lookups += 1
        self.is_answering.wait()
        if self.error:
            raise self.error
        return ModelVersion(reference.name, self.version)

    def load(self, version):
        state = State({}, {"weights": np.zeros(version.version, np.uint8)})
        return ModelFile(None, SimpleNamespace(n_features=0, to_state=lambda: state))


def test_a_reference_is_trusted_for_less_than_a_second_or_until_a_sibling_changes_a_name(
    monkeypatch, tmp_path
):
    now = [0.0]
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: now[0]))
    catalog = StubCatalog()
    ours, sibling = References(catalog, False), References(catalog, False)
    for each in (ours, sibling):
        each.share_expiry(tmp_path / "shared")

    def version_at(moment):
        now[0], catalog.version = moment, catalog.version + 1
        return asyncio.run(ours.recent("model")).version

    assert [version_at(moment) for moment in (0.0, 0.1, 0.2, 0.9)] == [2, 2, 2, 5]
    sibling.expire()
    assert version_at(0.9) == 6


@pytest.mark.parametrize("is_silent", [False, True])
def test_known_references_outlast_the_store_and_follow_it_when_it_returns(monkeypatch, is_silent):
    monkeypatch.setattr(cache, "_LOOKUP_SECONDS", 0.05)
    catalog = StubCatalog()
    known = References(catalog, is_remote=True)
    version = known.resolve("model")
    catalog.error = UnavailableError("down")
    with pytest.raises(UnavailableError):
        known.resolve("other")
    if is_silent:
        catalog.is_answering.clear()
    known.expire()
    assert [known.resolve("model") for _ in range(20)] == [version] * 20
    assert not is_silent or catalog.lookups <= 3

    catalog.error, catalog.version = None, 2
    catalog.is_answering.set()
    eventually(lambda: known.resolve("model").version == 2)


def test_an_outage_does_not_bring_back_a_deleted_model():
    catalog = StubCatalog()
    known = References(catalog, is_remote=True)
    known.resolve("model")
    for catalog.error in (ModelNotFoundError("gone"), UnavailableError("down")):
        with pytest.raises(type(catalog.error)):
            known.resolve("model")


@pytest.mark.parametrize(
    ("sizes", "kept"), [([1, 2, 3, 4], [2, 3, 4]), ([40, 50, 45], [50, 45]), ([1, 500], [500])]
)
def test_the_cache_keeps_the_latest_models_within_both_limits(sizes, kept):
    cache = ModelCache(StubCatalog(), Settings(max_cached_models=3, max_cached_bytes=100))
    for size in sizes:
        cache.load(ModelVersion("model", size))
    assert [size for size in sizes if cache.peek(ModelVersion("model", size))] == kept
