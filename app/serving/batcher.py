"""Small predictions, made on the event loop and merged with those that arrive beside them."""

import asyncio
import time
from collections.abc import Hashable
from itertools import accumulate, pairwise

import numpy as np

from core.frame import Frame, Lists, Texts
from core.model import Model
from core.query.types import Answers, Query

# The longest that one batch should keep every other request waiting.
_BUDGET_SECONDS = 0.005
_SMOOTHING = 0.25
# Encoding this much text, or this many list items, counts as one more row.
_LETTERS_PER_ROW = 200
_ITEMS_PER_ROW = 50

_Batch = list[tuple[Frame, asyncio.Future[Answers]]]


class Batcher:
    """For one kind of query to one model. It learns their cost, so no algorithm needs a rule."""

    def __init__(self) -> None:
        self._seconds_per_row: float | None = None
        self._batch: _Batch = []
        self._batch_rows = 0.0

    def fits_time_budget(self, rows: float) -> bool:
        """Whether so many rows, as `workload` counts them, are known to fit in one batch."""
        pace = self._seconds_per_row
        return pace is not None and rows * pace <= _BUDGET_SECONDS

    def record(self, rows: float, seconds: float) -> None:
        pace, before = seconds / rows, self._seconds_per_row
        if before is not None and pace > before:
            # One slow call may be noise, but a quick one cannot be.
            pace = before + _SMOOTHING * (pace - before)
        self._seconds_per_row = pace

    async def warm_up(self, model: Model, row: Frame, query: Query) -> None:
        """If the cost is unknown, time two calls on a thread: the first is slower than usual."""
        if self._seconds_per_row is None:
            for _ in range(2):
                await asyncio.to_thread(self.answer_alone, model, row, query)

    async def answer(self, model: Model, frame: Frame, query: Query) -> Answers:
        if query.known is not None or not isinstance(frame.values, np.ndarray):
            return self.answer_alone(model, frame, query)
        loop, rows = asyncio.get_running_loop(), workload(frame)
        if not self._batch or not self.fits_time_budget(self._batch_rows + rows):
            self._batch, self._batch_rows = [], 0
            # Two turns of the loop let in the requests that are being read now, with no timer.
            loop.call_soon(loop.call_soon, self._run, model, self._batch, query)
        future: asyncio.Future[Answers] = loop.create_future()
        self._batch.append((frame, future))
        self._batch_rows += rows
        return await future

    def answer_alone(self, model: Model, frame: Frame, query: Query) -> Answers:
        start = time.thread_time()
        answers = model.answer(frame, query)
        self.record(workload(frame), time.thread_time() - start)
        return answers

    def _run(self, model: Model, batch: _Batch, query: Query) -> None:
        if batch is self._batch:
            self._batch = []
        try:
            shares = self._answer_together(model, [frame for frame, _ in batch], query)
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), share in zip(batch, shares, strict=True):
            if not future.done():
                future.set_result(share)

    def _answer_together(self, model: Model, frames: list[Frame], query: Query) -> list[Answers]:
        if len(frames) == 1:
            return [self.answer_alone(model, frames[0], query)]
        answers = self.answer_alone(model, Frame.concatenate(frames), query)
        return [answers[start:end] for start, end in pairwise([0, *accumulate(map(len, frames))])]


def workload(frame: Frame) -> float:
    """The number of rows, where a long text or list counts as several."""
    rows: float = len(frame)
    for column in frame.typed.values():
        if isinstance(column, Texts):
            rows += sum(map(len, column.strings)) / _LETTERS_PER_ROW
        elif isinstance(column, Lists):
            rows += sum(map(len, column.items)) / _ITEMS_PER_ROW
    return rows


def batch_key(query: Query) -> Hashable:
    """Equal for queries that may share a batcher."""
    thresholds = None if query.thresholds is None else query.thresholds.tobytes()
    fields = {**vars(query), "known": query.known is not None, "thresholds": thresholds}
    return tuple(fields.values())
