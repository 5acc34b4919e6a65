"""Sends each prediction the quickest way that holds up no other."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from app.api.bulk import predict_in_bulk
from app.api.intake.payload import Payload, stream
from app.api.wire.native import Block, Codec
from app.names import ModelVersion
from app.services.prediction import PredictBody, Question
from app.serving.batcher import Lane, lane_key
from app.serving.cache import LoadedModel
from app.serving.pool import HelperPool
from app.serving.workspace import Workspace
from core.query.types import Query

# Reading this much takes about a millisecond.
_MOST_INLINE_BYTES = 64 * 1024
_MOST_INLINE_ROWS = 256

Hangup = Callable[[], Awaitable[object]]


class Reply(NamedTuple):
    body: bytes | Iterator[bytes]
    headers: dict[str, str] | None
    rows: int


class Predictor:
    def __init__(self, workspace: Workspace, helpers: HelperPool) -> None:
        self._settings, self._cache, self._helpers = workspace.settings, workspace.cache, helpers
        self._lanes: WeakKeyDictionary[LoadedModel, dict[Hashable, Lane]] = WeakKeyDictionary()
        self._loading: dict[ModelVersion, asyncio.Future[LoadedModel]] = {}

    async def model(self, reference: str) -> LoadedModel:
        version = self._cache.resolve(reference)
        loaded = self._cache.peek(version)
        if loaded is not None and loaded in self._lanes:
            return loaded
        if version not in self._loading:
            self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    async def predict(self, payload: Payload, codec: Codec, hangup: Hangup) -> Reply:
        """`hangup` returns once nobody is waiting for the reply any more."""
        content = payload.content
        if payload.boundary or not isinstance(content, bytes) or len(content) > _MOST_INLINE_BYTES:
            return await self._offload(payload, codec, hangup)

        request = codec.decode(payload, self._settings)
        if request.explain:
            # Its cost varies too much from row to row for a lane to learn.
            return await self._offload(payload, codec, hangup)
        if not isinstance(request, PredictBody) or request.row_count > _MOST_INLINE_ROWS:
            return await self._offload(payload, codec, hangup)
        question = Question.of(request, await self.model(request.model), self._settings)
        rows, lane = len(question.rows), self._lanes[question.loaded][lane_key(question.query)]
        if not lane.affords(rows):
            return await self._offload(payload, codec, hangup, lane)
        block = Block(slice(0, rows), await lane.answer(question))
        return Reply(b"".join(codec.encode(question, [block])), codec.headers(question), rows)

    async def _load(self, version: ModelVersion) -> LoadedModel:
        try:
            loaded = await asyncio.to_thread(self._cache.load, version)
            plain = Lane()
            await asyncio.to_thread(plain.rehearse, loaded.model)
            self._lanes[loaded] = defaultdict(Lane, {lane_key(Query()): plain})
            return loaded
        finally:
            del self._loading[version]

    async def _offload(
        self, payload: Payload, codec: Codec, hangup: Hangup, lane: Lane | None = None
    ) -> Reply:
        work = asyncio.create_task(self._helpers.run(predict_in_bulk, payload, codec))
        watch = asyncio.ensure_future(hangup())
        try:
            await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ConnectionAbortedError
            content, headers, rows, seconds = work.result()
            if lane is not None:
                lane.record(rows, seconds)
            body = stream(content.open("rb")) if isinstance(content, Path) else content
            return Reply(body, headers, rows)
        finally:
            work.cancel()
            watch.cancel()
            await payload.discard()
