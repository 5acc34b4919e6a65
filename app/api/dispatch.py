"""Bridges the runtime to `app.api.dispatcher` until the routes call that themselves."""

from typing import Any

from fastapi import Request


class Predictor:
    dispatcher: Any

    def __init__(self, *_: object) -> None: ...

    async def predict(self, payload: Any, codec: Any, hangup: Any) -> Any:
        return (await self.dispatcher.predict(Request({"type": "http"}, hangup), payload, codec))[
            :3
        ]
