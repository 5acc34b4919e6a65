"""Requests to the service: their bodies, repeating them when that is safe, and their errors."""

import json
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from io import BytesIO
from typing import Any

import httpx

from labelset.errors import (
    AccessError,
    ConflictError,
    JobError,
    LabelsetError,
    NotFoundError,
    RequestError,
    ServiceError,
    UnreachableError,
)
from labelset.fields import Data
from labelset.files import is_path, open_file
from labelset.progress import ProgressBar
from labelset.replies import Document, reference
from labelset.rows import COLUMN_FIELDS, Call, library_of, sort_arguments, to_arrow, to_json_lines

_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_CONNECT_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_QUEUE_FULL = 429
_UNAVAILABLE = (502, 503, 504)


class Connection:
    def __init__(
        self, url: str, key: str | None, retries: int, timeout: float | None, progress: bool
    ) -> None:
        self.url = url if "://" in url else f"http://{url}"
        self._retries, self._progress = retries, progress
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
                trust_env=httpx.URL(self.url).host not in _LOCAL_HOSTS,  # no proxy for those
            )
        except (httpx.InvalidURL, UnicodeError):
            raise RequestError(
                "Give the URL in the form http://host:8000, and the key in ASCII."
            ) from None
        weakref.finalize(self, self._http.close)  # few notebooks close their client

    def close(self) -> None:
        self._http.close()

    def progress_bar(self) -> ProgressBar:
        return ProgressBar(self._progress)

    def call(self, method: str, path: str, *, repeatable: bool = True, **options: Any) -> Any:
        """The reply's JSON, or None if it has no body."""
        with self.stream(method, path, repeatable=repeatable, **options) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise wrong_service(response) from None

    def items(self, path: str) -> Iterator[Any]:
        page = self.call("GET", path)
        yield from page["items"]
        while page["next"] is not None:
            page = self.call("GET", path, params={"cursor": page["next"]})
            yield from page["items"]

    @contextmanager
    def stream(
        self, method: str, path: str, *, repeatable: bool = True, **options: Any
    ) -> Iterator[httpx.Response]:
        """A successful response, with its body still to be read.

        A request that is not `repeatable` is sent again only if it surely had no effect.
        """
        request = self._http.build_request(method, path, **options)
        try:
            with self.progress_bar() as bar:
                if "files" in options:
                    size = int(request.headers["content-length"])
                    request.stream = _Counted(
                        request.stream, lambda sent: bar.update("Sending", sent, size)
                    )
                response = self._send(request, repeatable)
            with closing(response):
                if not response.is_success:
                    raise refusal(response)
                yield response
        except _NOT_SENT as error:
            raise UnreachableError(f"No service answers at {self.url}.", "unreachable") from error
        except httpx.HTTPError as error:
            detail = f"The connection to {self.url} failed ({type(error).__name__})."
            raise UnreachableError(detail, "connection_failed") from error

    def _send(self, request: httpx.Request, repeatable: bool) -> httpx.Response:
        errors = httpx.TransportError if repeatable else _NOT_SENT
        statuses = (_QUEUE_FULL, *_UNAVAILABLE) if repeatable else (_QUEUE_FULL,)
        for attempt in range(self._retries):
            pause = _FIRST_PAUSE_SECONDS * 2**attempt
            try:
                response = self._http.send(request, stream=True)
            except errors:
                pass
            else:
                if response.status_code not in statuses:
                    return response
                response.close()
                if (advised := response.headers.get("retry-after", "")).isdecimal():
                    pause = int(advised)
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        return self._http.send(request, stream=True)


@contextmanager
def request_body(data: Data, fields: Mapping[str, Any], *, labelled: bool) -> Iterator[Document]:
    """Arguments for httpx: JSON, or a form with a file."""
    named = {name: reference(fields[name]) for name in ("model", "baseline") if fields.get(name)}
    call = sort_arguments(data, {**fields, **named}, labelled=labelled)
    if call.table is None:
        yield {"json": call.fields}
        return
    with ExitStack() as stack:
        file = stack.enter_context(open_file(call.table)) if is_path(call.table) else _as_file(call)
        files = {"file": ("data", file)}
        if xml := call.fields.pop("labels_xml", None):
            files["labels_xml"] = ("labels.xml", stack.enter_context(open_file(xml)))
        yield {
            "data": {name: _form_value(name, v) for name, v in call.fields.items()},
            "files": files,
        }


def _as_file(call: Call) -> BytesIO:
    file = BytesIO()
    if library_of(call.table) == "polars":  # which needs no pyarrow for it
        call.table.write_parquet(file)
    elif find_spec("pyarrow") and (table := to_arrow(call.table)) is not None:
        from pyarrow import parquet

        parquet.write_table(table, file)
    else:
        file.write(to_json_lines(call.table, call.names))
    return file


def _form_value(name: str, value: object) -> str | list[str]:
    def text(item: object) -> str:
        return item if isinstance(item, str) else json.dumps(item)

    is_repeated = name in (*COLUMN_FIELDS, "algorithms")
    return list(map(text, value)) if is_repeated and isinstance(value, list) else text(value)


class _Counted(httpx.SyncByteStream):
    """A request's body that reports how many of its bytes have been sent."""

    def __init__(self, body: Any, report: Callable[[int], None]) -> None:
        self._body, self._report = body, report

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in self._body:
            yield chunk
            sent += len(chunk)
            self._report(sent)


_BY_STATUS: dict[int, type[LabelsetError]] = {
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    409: ConflictError,
    429: ServiceError,
}


def refusal(response: httpx.Response) -> LabelsetError:
    """The error that an unsuccessful response stands for."""
    if response.headers.get("content-type") != "application/problem+json":
        return wrong_service(response)
    response.read()
    problem, status = response.json(), response.status_code
    kind = _BY_STATUS.get(status, RequestError if status < 500 else ServiceError)
    if "job" in problem and problem["code"] != "model_training":
        kind = JobError
    return kind(
        problem["detail"],
        problem["code"],
        status=status,
        request_id=problem.get("request_id"),
        job=problem.get("job"),
    )


def wrong_service(response: httpx.Response) -> UnreachableError:
    url, status = response.url.copy_with(userinfo=b""), response.status_code
    detail = f"{url} answered {status}, but not as labelset would."
    return UnreachableError(detail, "wrong_service", status=status)
