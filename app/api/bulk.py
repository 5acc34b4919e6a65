"""Predictions too large or too slow for the event loop, made in a helper a block at a time."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from app.api.intake.payload import MOST_IN_MEMORY, Content, Payload, append
from app.api.wire.native import Block, Codec
from app.services.prediction import Question
from app.serving.workspace import Workspace
from app.settings import Settings
from core.arrays import blocks
from core.errors import ImpossibleQueryError

_VALUES_PER_BLOCK = 1 << 19
_LEAST_BYTES_PER_SET = 40
_LEAST_BYTES_PER_MARGINAL = 8


class Written(NamedTuple):
    content: Content
    headers: dict[str, str] | None
    rows: int
    seconds: float
    """Processor time spent on the answers, reading apart."""


def predict_in_bulk(workspace: Workspace, payload: Payload, codec: Codec) -> Written:
    settings = workspace.settings
    request = codec.decode(payload, settings)
    question = Question.of(request, workspace.cache.current(request.model), settings)
    del request  # its lists of numbers are many times the size of the matrix
    settings.check("max_answer_bytes", _least_bytes(question), "or more bytes of predictions")
    start = time.thread_time()
    content = _collect(codec.encode(question, _answer(question)), payload, settings)
    seconds = time.thread_time() - start
    return Written(content, codec.headers(question), len(question.rows), seconds)


def _least_bytes(question: Question) -> int:
    query, n_labels = question.query, len(question.labels)
    per_row = min(query.top_k, 2**n_labels) * _LEAST_BYTES_PER_SET
    return len(question.rows) * (per_row + query.marginals * n_labels * _LEAST_BYTES_PER_MARGINAL)


def _answer(question: Question) -> Iterator[Block]:
    width = question.query.top_k * (len(question.labels) + 16)
    for rows in blocks(len(question.rows), width, _VALUES_PER_BLOCK):
        values, query = question.rows.values[rows], question.query_for(rows)
        try:
            yield Block(rows, question.loaded.model.answer(values, query))
        except ImpossibleQueryError as error:
            raise ImpossibleQueryError(rows.start + error.row) from None


def _collect(chunks: Iterable[bytes], payload: Payload, settings: Settings) -> Content:
    def counted() -> Iterator[tuple[bytes, int]]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            settings.check("max_answer_bytes", size, "or more bytes of predictions")
            yield chunk, size

    held, rest = [], counted()
    for chunk, size in rest:
        held.append(chunk)
        if size > MOST_IN_MEMORY:
            path = payload.path("reply")
            append(path, chain(held, (later for later, _ in rest)))
            return path
    return b"".join(held)
