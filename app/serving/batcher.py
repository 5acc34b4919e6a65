"""Small predictions, made on the event loop and merged with those that arrive beside them."""

import asyncio
import time
from collections.abc import Hashable
from itertools import accumulate, pairwise

import numpy as np

from app.services.prediction import Question
from core.arrays import Matrix
from core.model import Model
from core.query.types import Answers, Query

# The longest that one batch should keep every other request waiting.
_BUDGET_SECONDS = 0.005
_SMOOTHING = 0.25

_Waiter = tuple[Question, asyncio.Future[Answers]]


class Lane:
    """One kind of query to one model. Its cost is learned, so no algorithm needs a rule."""

    def __init__(self) -> None:
        self._seconds_per_row: float | None = None
        self._boarding: list[_Waiter] = []
        self._boarding_rows = 0

    def affords(self, rows: int) -> bool:
        pace = self._seconds_per_row
        return pace is not None and rows * pace <= _BUDGET_SECONDS

    def record(self, rows: int, seconds: float) -> None:
        pace, before = seconds / rows, self._seconds_per_row
        if before is not None and pace > before:
            # One slow call may be a hiccup, while one quick call is proof.
            pace = before + _SMOOTHING * (pace - before)
        self._seconds_per_row = pace

    def rehearse(self, model: Model) -> None:
        """Learn the cost of the plain query, so that a first request need not visit a helper."""
        blank = np.zeros((1, model.n_features), np.float32)
        for _ in range(2):
            start = time.thread_time()
            model.answer(blank)
            self.record(1, time.thread_time() - start)

    async def answer(self, question: Question) -> Answers:
        rows = len(question.rows)
        if question.rows.is_sparse or question.query.known is not None:
            return self._timed(question.loaded.model, question.rows.values, question.query)
        loop = asyncio.get_running_loop()
        if not self._boarding or not self.affords(self._boarding_rows + rows):
            self._boarding, self._boarding_rows = [], 0
            # Runs after the requests that are ready in this turn of the loop, and waits for none.
            loop.call_soon(self._depart, self._boarding)
        future: asyncio.Future[Answers] = loop.create_future()
        self._boarding.append((question, future))
        self._boarding_rows += rows
        return await future

    def _depart(self, batch: list[_Waiter]) -> None:
        if batch is self._boarding:
            self._boarding = []
        try:
            shares = self._answer_together([question for question, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), share in zip(batch, shares, strict=True):
            if not future.done():
                future.set_result(share)

    def _answer_together(self, questions: list[Question]) -> list[Answers]:
        model, query = questions[0].loaded.model, questions[0].query
        if len(questions) == 1:
            return [self._timed(model, questions[0].rows.values, query)]
        answers = self._timed(model, np.concatenate([q.rows.values for q in questions]), query)
        ends = accumulate(len(question.rows) for question in questions)
        return [answers[start:end] for start, end in pairwise([0, *ends])]

    def _timed(self, model: Model, values: Matrix, query: Query) -> Answers:
        start = time.thread_time()
        answers = model.answer(values, query)
        self.record(len(answers), time.thread_time() - start)
        return answers


def lane_key(query: Query) -> Hashable:
    is_informed = query.known is not None
    return query.objective, query.top_k, query.marginals, query.allow_empty, is_informed
