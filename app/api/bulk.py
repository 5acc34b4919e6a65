"""Predictions too large or too slow for the event loop, made in a process of the pool."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from app.api.codecs import Codec
from app.api.metrics import Predicted
from app.api.parsing import MOST_IN_MEMORY, Content, Payload, append
from app.serving.cache import LoadedModel
from app.serving.workspace import Workspace
from app.settings import Settings
from core.query.answering import alternatives_work
from labelset.errors import LimitExceededError
from labelset.limits import MIB, Limits
from labelset.predicting import AnswerBlock, Findings, Question

# Work counts as quick if, going by its first rows, it takes no longer than this.
_QUICK_SECONDS = 0.25
_SAMPLE_ROWS = 4
_QUICK_FILE_BYTES = 4 * MIB
_LEAST_BYTES_PER_SET, _LEAST_BYTES_PER_MARGINAL, _LEAST_BYTES_PER_RANK = 40, 8, 4


class Reply(NamedTuple):
    content: Content | Iterator[bytes]
    headers: dict[str, str] | None
    predicted: list[Predicted]
    seconds: float = 0.0
    """Processor time spent on the answers, reading apart."""


def predict(workspace: Workspace, payload: Payload, codec: Codec) -> Reply:
    question = _read(workspace, payload, codec, workspace.settings)
    return _reply(question, payload, codec, workspace.settings)


def predict_if_quick(workspace: Workspace, payload: Payload, codec: Codec) -> Reply | None:
    """None for a small body that asks for much work, which must queue with the large ones."""
    settings = workspace.settings
    expansion = min(settings.max_decompressed_bytes, _QUICK_FILE_BYTES)
    limits = settings.model_copy(update={"max_decompressed_bytes": expansion})
    try:
        question = _read(workspace, payload, codec, limits)
    except LimitExceededError:
        return None
    rows, sample = len(question.rows), slice(0, _SAMPLE_ROWS)
    if rows > _SAMPLE_ROWS:
        question.answer(slice(0, 1))  # a model's first answer is slow
        start = time.thread_time()
        list(codec.encode(replace(question, findings=Findings()), [question.answer(sample)]))
        if (time.thread_time() - start) * rows / _SAMPLE_ROWS > _QUICK_SECONDS:
            return None
    return _reply(question, payload, codec, settings)


def _read(
    workspace: Workspace, payload: Payload, codec: Codec, limits: Limits
) -> Question[LoadedModel]:
    request = codec.decode(payload, limits)
    loaded = workspace.cache.current(request.model)
    workspace.settings.check_encoder(loaded.card.encoder)
    return request.question(loaded, limits)


def _reply(
    question: Question[LoadedModel], payload: Payload, codec: Codec, settings: Settings
) -> Reply:
    work = alternatives_work(question.query, len(question.rows), len(question.labels))
    settings.check("max_alternatives", work, "alternative sets to find (rows times `top_k`)")
    settings.check("max_answer_bytes", _least_bytes(question), "or more bytes of predictions")
    start, predicted = time.thread_time(), list[Predicted]()

    def counted(block: AnswerBlock) -> AnswerBlock:
        predicted.append(Predicted.of(question.file.version.name, block.answers))
        return block

    chunks = codec.encode(question, map(counted, question.answer_in_blocks()))
    content = _collect(chunks, payload, settings)
    return Reply(content, codec.headers(question), predicted, time.thread_time() - start)


def _least_bytes(question: Question[LoadedModel]) -> int:
    """So that a reply which is sure to be past its limit is refused at once."""
    query, n_labels = question.query, len(question.labels)
    return len(question.rows) * (
        min(query.top_k, 2 ** min(n_labels, 16)) * _LEAST_BYTES_PER_SET
        + query.marginals * n_labels * _LEAST_BYTES_PER_MARGINAL
        + (query.top_labels or 0) * _LEAST_BYTES_PER_RANK
    )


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
