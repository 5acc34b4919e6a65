"""Sends each prediction the quickest way that holds up no other: to a batcher, or to the pool."""

import asyncio
from collections.abc import Hashable
from pathlib import Path
from weakref import WeakKeyDictionary

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from joblib import cpu_count

from app.api import bulk
from app.api.bodies import receive
from app.api.codecs import Codec
from app.api.metrics import Predicted
from app.api.parsing import Payload, stream
from app.api.protocol import IN_FLIGHT
from app.api.request_log import PREDICTED_ROWS
from app.api.waiting import while_connected
from app.serving.batcher import Batcher, batch_key, workload
from app.serving.cache import LoadedModel
from app.serving.pool import ProcessPool
from app.serving.workspace import Workspace
from core.query.types import Query
from labelset.names import ModelVersion
from labelset.predicting import AnswerBlock

_MOST_INLINE_ROWS = 256
_MOST_BATCHERS = 64
_PLAIN = batch_key(Query())


async def respond(request: Request, codec: Codec) -> Response:
    state = request.app.state
    payload = await receive(request, state.service)
    reply: bulk.Reply = await state.dispatcher.predict(request, payload, codec)
    request.scope[PREDICTED_ROWS] = reply.predicted
    if isinstance(reply.content, bytes):
        return Response(reply.content, headers=reply.headers, media_type=codec.media_type)
    assert not isinstance(reply.content, Path)  # opened before its folder was discarded
    return StreamingResponse(reply.content, headers=reply.headers, media_type=codec.media_type)


class Dispatcher:
    def __init__(self, workspace: Workspace) -> None:
        settings = workspace.settings
        self._settings, self._cache = settings, workspace.cache
        size = max(2, (settings.cores or cpu_count()) // settings.processes)
        self.pool = ProcessPool(settings, size, (bulk.__name__,))
        self._batchers: WeakKeyDictionary[LoadedModel, dict[Hashable, Batcher]]
        self._batchers = WeakKeyDictionary()
        self._loading: dict[ModelVersion, asyncio.Future[LoadedModel]] = {}

    async def model(self, reference: str) -> LoadedModel:
        version = await self._cache.references.recent(reference)
        loaded = self._cache.peek(version)
        if loaded is not None and loaded in self._batchers:
            return loaded
        if version not in self._loading:
            self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    async def predict(self, request: Request, payload: Payload, codec: Codec) -> bulk.Reply:
        if payload.boundary or not payload.is_small:
            return await self._offload(request, payload, codec)
        asked = codec.decode(payload, self._settings)
        # The cost of an explanation varies too much from row to row for a batcher to learn.
        if asked.explain or asked.row_count > _MOST_INLINE_ROWS:
            return await self._offload(request, payload, codec)
        loaded = await self.model(asked.model)
        if loaded.card.encoder is not None:  # it takes milliseconds for each text
            return await self._offload(request, payload, codec)
        question = asked.question(loaded, self._settings)
        frame, query = question.rows.frame, question.query
        key, rows = batch_key(query), workload(frame)
        batcher = self._batcher(loaded, key)
        if key == _PLAIN and not batcher.fits_time_budget(rows):
            await batcher.warm_up(loaded.model, frame[:1], query)  # spares the pool a first load
        if not batcher.fits_time_budget(rows):
            reply = await self._offload(request, payload, codec)
            batcher.record(rows, reply.seconds)
            return reply
        if len(request.scope.get(IN_FLIGHT, ())) == 1:  # no other request could join it
            answers = batcher.answer_alone(loaded.model, frame, query)
        else:
            answers = await batcher.answer(loaded.model, frame, query)
        block = AnswerBlock(slice(0, len(frame)), frame, answers)
        content = b"".join(codec.encode(question, [block]))
        predicted = Predicted.of(loaded.version.name, answers)
        return bulk.Reply(content, codec.headers(question), [predicted])

    def _batcher(self, loaded: LoadedModel, key: Hashable) -> Batcher:
        batchers = self._batchers[loaded]
        if key not in batchers:
            if len(batchers) >= _MOST_BATCHERS:  # clients can vary thresholds without end
                batchers.clear()
            batchers[key] = Batcher()
        return batchers[key]

    async def _load(self, version: ModelVersion) -> LoadedModel:
        try:
            loaded = await asyncio.to_thread(self._cache.load, version)
            self._batchers[loaded] = {}
            return loaded
        finally:
            del self._loading[version]

    async def _offload(self, request: Request, payload: Payload, codec: Codec) -> bulk.Reply:
        try:
            reply = await while_connected(request, self._in_pool(payload, codec))
            if isinstance(reply.content, Path):
                return reply._replace(content=stream(reply.content.open("rb")))
            return reply
        finally:
            await payload.discard()

    async def _in_pool(self, payload: Payload, codec: Codec) -> bulk.Reply:
        reply = None
        if payload.is_small:
            reply = await self.pool.run(bulk.predict_if_quick, payload, codec, is_small=True)
        return reply or await self.pool.run(bulk.predict, payload, codec)
