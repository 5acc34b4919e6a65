import asyncio
from pathlib import Path

import pytest

from app.services.prediction import PredictBody, Question
from app.serving import cache
from app.serving.batcher import Lane
from core.model import Model
from tests.service.support import ROWS


@pytest.fixture
def loaded(workspace, attempt):
    attempt().execute()
    return workspace.cache.current("model")


@pytest.mark.parametrize(("seconds_per_row", "batches"), [(1e-6, [9]), (1.2e-3, [4, 4, 1])])
def test_requests_that_arrive_together_share_batches_of_bounded_cost(
    workspace, loaded, monkeypatch, seconds_per_row, batches
):
    rows = [ROWS["features"][start : start + 2] for start in range(0, 10, 2)]
    rows[-1].pop()
    bodies = [PredictBody(model="model", features=features) for features in rows]
    questions = [Question.of(body, loaded, workspace.settings) for body in bodies]
    expected = [loaded.model.answer(features).log_probability for features in rows]
    seen, answer = [], Model.answer
    monkeypatch.setattr(Model, "answer", lambda m, v, q: seen.append(len(v)) or answer(m, v, q))

    async def ask_together():
        lane = Lane()
        lane.record(1, seconds_per_row)
        return await asyncio.gather(*map(lane.answer, questions))

    for got, wanted in zip(asyncio.run(ask_together()), expected, strict=True):
        assert got.log_probability == pytest.approx(wanted, abs=1e-5)
    assert seen == batches


def test_a_lane_is_closed_until_proven_quick_and_forgives_one_hiccup():
    lane = Lane()
    assert not lane.affords(1)
    lane.record(1, 0.0002)
    lane.record(1, 0.01)
    assert lane.affords(1)
    lane.record(1, 1.0)
    assert not lane.affords(1)


def test_a_reference_is_trusted_without_the_disk_but_for_less_than_a_second(
    workspace, loaded, monkeypatch
):
    now, reads, read = [0.0], [], Path.read_bytes
    monkeypatch.setattr(cache.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(now[0]) or read(path))
    for now[0] in (0.0, 0.1, 0.2, 0.9):
        assert workspace.cache.resolve("model") == loaded.version
    assert reads == [0.0, 0.9]
