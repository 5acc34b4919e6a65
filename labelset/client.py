"""A method for each thing that the service does."""

import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, Unpack, cast, overload
from urllib.parse import quote
from uuid import uuid4

from labelset.connection import Connection, request_body
from labelset.errors import JobError, LabelsetError, RequestError
from labelset.fields import (
    DEFAULT_URL,
    AuditFields,
    Data,
    EvaluateFields,
    FilePath,
    FrameLibrary,
    LabelledFields,
    PredictFields,
    TrainFields,
)
from labelset.files import is_path, open_file, save
from labelset.predictions import (
    columns_of,
    prediction_frame,
    prediction_rows,
    to_review,
    with_review_column,
)
from labelset.progress import is_watched
from labelset.replies import EXPORT_TYPES, Document, JobReply, ModelRef, PredictionsReply, reference
from labelset.rows import plain, records, to_frame

_POLL_SECONDS = 1


class Client:
    """A labelset service, at `url` (or LABELSET_URL) with `key` (or LABELSET_KEY).

    `data` is a file's path, a list of rows, a numpy array, a frame or an Arrow table. The other
    keywords are the service's request fields. A method that starts a job returns the job once it
    has succeeded, or at once with `wait=False`.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retries: int = 3,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self._connection = Connection(
            url or os.environ.get("LABELSET_URL") or DEFAULT_URL,
            key or os.environ.get("LABELSET_KEY"),
            retries,
            timeout,
            is_watched() if progress is None else progress,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    # Work that runs as a job

    def train(
        self,
        data: Data = None,
        *,
        name: str,
        calibration_dataset: str | None = None,
        wait: bool = True,
        **fields: Unpack[TrainFields],
    ) -> JobReply:
        """Add a version to the model `name`; the job's `model` says which."""
        own = {"name": name, "calibration_dataset": calibration_dataset}
        return self._run("/train", data, {**own, **fields}, wait)

    def evaluate(
        self, data: Data = None, *, wait: bool = True, **fields: Unpack[EvaluateFields]
    ) -> JobReply:
        """Score a `model`, beside a `baseline` if given, or cross-validate `algorithms`."""
        return self._run("/evaluate", data, fields, wait)

    def audit(
        self, data: Data = None, *, wait: bool = True, **fields: Unpack[AuditFields]
    ) -> JobReply:
        """Find probably mislabelled rows: the job's `result["suspects"]`."""
        return self._run("/audit", data, fields, wait)

    def drift(
        self,
        data: Data = None,
        *,
        model: ModelRef,
        wait: bool = True,
        **fields: Unpack[LabelledFields],
    ) -> JobReply:
        """Compare rows with the model's training rows: the job's `result["columns"]`."""
        return self._run("/drift", data, {"model": model, **fields}, wait, labelled=False)

    def calibrate(
        self,
        data: Data = None,
        *,
        model: ModelRef,
        wait: bool = True,
        **fields: Unpack[LabelledFields],
    ) -> JobReply:
        """Add a version whose confidence and guarantees rest on these fresh rows."""
        return self._run(_path("models", model, "calibration"), data, fields, wait)

    # Predicting

    @overload
    def predict(
        self, data: Data = None, *, model: ModelRef, **fields: Unpack[PredictFields]
    ) -> PredictionsReply: ...

    @overload
    def predict(
        self,
        data: Data = None,
        *,
        model: ModelRef,
        as_frame: FrameLibrary,
        **fields: Unpack[PredictFields],
    ) -> Any: ...

    def predict(
        self,
        data: Data = None,
        *,
        model: ModelRef,
        as_frame: FrameLibrary | None = None,
        **fields: Unpack[PredictFields],
    ) -> Any:
        """The service's reply or, with `as_frame`, a frame with a row for each row of `data`."""
        with request_body(data, {"model": model, **fields}, labelled=False) as body:
            reply = self._connection.call("POST", "/predict", **body)
        if as_frame is None:
            return reply
        _warn(reply["warnings"])
        return prediction_frame(reply["predictions"], fields.get("top_k"), as_frame, data)

    def predict_into(
        self,
        destination: FilePath | BinaryIO,
        data: Data = None,
        *,
        model: ModelRef,
        format: Literal["csv", "json"] = "csv",
        **fields: Unpack[PredictFields],
    ) -> list[str]:
        """Stream the reply into a file. Returns the warnings, which CSV has no place for."""
        headers = {"Accept": {"csv": "text/csv", "json": "application/json"}[format]}
        with (
            request_body(data, {"model": model, **fields}, labelled=False) as body,
            self._connection.stream("POST", "/predict", headers=headers, **body) as response,
        ):
            save(response.iter_bytes(), destination)
        return list(json.loads(response.headers.get("labelset-warnings", "[]")))

    def review(
        self,
        data: Data,
        *,
        model: ModelRef,
        limit: int | None = None,
        as_frame: FrameLibrary | None = None,
        **fields: Unpack[PredictFields],
    ) -> Any:
        """Up to `limit` rows, least sure first, as dicts or a frame; none that `accept` accepts.

        Each has its own columns, the suggested `labels`, the rest of its prediction, and a blank
        `reviewed`. If any row is marked there, `add_rows` takes only the marked ones.
        """
        if limit is not None and limit < 1:
            raise RequestError("A review's `limit` must be at least 1.")
        if is_path(data):
            fields["keep_columns"] = "*"
        reply = self.predict(data, model=model, **fields)
        _warn(reply["warnings"])
        own = None if is_path(data) else records(data, fields.get("feature_names"))
        rows = with_review_column(prediction_rows(reply["predictions"], fields.get("top_k"), own))
        doubtful = [rows[place] for place in to_review(reply["predictions"], limit)]
        if as_frame is None:
            return doubtful
        return to_frame(doubtful, columns_of(rows), as_frame)

    # Jobs

    def jobs(self, limit: int = 100) -> list[JobReply]:
        """The newest jobs, newest first."""
        return list(self.job_page(limit)["items"])

    def job_page(self, limit: int = 100, cursor: str | None = None) -> Document:
        """Some jobs as `items`, and the cursor of the older ones as `next`."""
        params = {"limit": limit, "cursor": cursor} if cursor else {"limit": limit}
        return dict(self._connection.call("GET", "/jobs", params=params))

    def job(self, job: str | JobReply) -> JobReply:
        return cast(JobReply, self._connection.call("GET", _path("jobs", _job_id(job))))

    def cancel(self, job: str | JobReply) -> JobReply:
        return cast(JobReply, self._connection.call("POST", _path("jobs", _job_id(job), "cancel")))

    def forget(self, job: str | JobReply) -> None:
        """Remove an ended job's record and its result. A model that it made stays."""
        self._connection.call("DELETE", _path("jobs", _job_id(job)), repeatable=False)

    def wait(self, job: str | JobReply) -> JobReply:
        """The job once it has succeeded. Raises JobError if it fails or is cancelled."""
        seen, start = self.job(job) if isinstance(job, str) else job, time.monotonic()
        path = _path("jobs", seen["id"])
        try:
            with self._connection.progress_bar() as bar:
                while seen["status"] in ("queued", "running"):
                    elapsed = f"{time.monotonic() - start:.0f} s"
                    bar.update(seen["status"].capitalize(), **seen["progress"], note=elapsed)
                    seen = self._connection.call("GET", path, params={"wait": _POLL_SECONDS})
        except LabelsetError as error:
            error.job = seen["id"]  # it may well go on, and can be waited for again
            raise
        if seen["status"] == "succeeded":
            return seen
        fault = seen["error"] or {"code": "job_cancelled", "detail": "It was cancelled."}
        detail = f"Job {seen['id']} did not succeed. {fault['detail']}"
        raise JobError(detail, fault["code"], job=seen["id"])

    # Models

    def models(self) -> list[Document]:
        """Each name, with its latest version and its aliases."""
        return list(self._connection.items("/models"))

    def model(self, model: ModelRef) -> Document:
        return dict(self._connection.call("GET", _path("models", model)))

    def promote(self, model: ModelRef, alias: str = "production") -> Document:
        """Point the alias at this version, which may be an earlier one."""
        found = self.model(model)
        path = _path("models", found["name"], "aliases", alias)
        return dict(self._connection.call("PUT", path, json={"version": found["version"]}))

    def remove_alias(self, name: str, alias: str) -> None:
        self._connection.call("DELETE", _path("models", name, "aliases", alias), repeatable=False)

    def delete_model(self, model: ModelRef, *, all: bool = False) -> None:
        """Delete `name@3`, or every version of `name` with `all=True`."""
        path = _path("models", model)
        self._connection.call("DELETE", path, params={"all": all}, repeatable=False)

    def export_model(self, model: ModelRef, destination: FilePath | BinaryIO) -> None:
        self._download(_path("models", model, "file"), destination)

    def import_model(self, file: FilePath, name: str) -> Document:
        """Add an exported file as the name's next version."""
        with open_file(file) as content:
            path, files = _path("models", name, "file"), {"file": ("model", content)}
            return dict(self._connection.call("PUT", path, files=files, repeatable=False))

    # Datasets

    def datasets(self) -> list[Document]:
        return list(self._connection.items("/datasets"))

    def dataset(self, name: str) -> Document:
        return dict(self._connection.call("GET", _path("datasets", name)))

    def add_rows(self, name: str, data: Data = None, **fields: Unpack[LabelledFields]) -> Document:
        """Add rows to a dataset, making it if need be. A row with a known id replaces the old."""
        return dict(self._post_once(_path("datasets", name, "rows"), data, fields, labelled=True))

    def change_labels(
        self,
        name: str,
        *,
        add: Mapping[str, str] | Sequence[str] = (),
        rename: Mapping[str, str] | None = None,
        remove: Sequence[str] = (),
        locked: bool | None = None,
    ) -> Document:
        """`add` may give descriptions. `rename` onto a label that exists merges the two."""
        described = dict(add) if isinstance(add, Mapping) else dict.fromkeys(_several(add), "")
        body = {"add": described, "rename": dict(rename or {}), "remove": _several(remove)}
        path, changes = _path("datasets", name, "labels"), {**body, "locked": locked}
        return dict(self._connection.call("PATCH", path, json=changes, repeatable=False))

    def erase_rows(self, name: str, ids: Iterable[str | int]) -> Document:
        """Remove rows from every revision and from the store. Models trained on them stay."""
        path = _path("datasets", name, "erasure")
        return dict(self._connection.call("POST", path, json={"ids": _several(ids)}))

    def next_rows(
        self,
        name: str,
        *,
        model: ModelRef | None = None,
        limit: int = 10,
        reviewer: str | None = None,
        label: str | None = None,
    ) -> list[Document]:
        """The rows to label next, each with `id`, `features`, `suggested` and `reason`.

        They are held for `reviewer`, if one is named. `label` asks about that label alone.
        """
        given = {"model": model and reference(model), "reviewer": reviewer, "label": label}
        params = {"limit": limit} | {key: value for key, value in given.items() if value}
        reply = self._connection.call("GET", _path("datasets", name, "next"), params=params)
        return list(reply["items"])

    def answer(
        self,
        name: str,
        id: str | int,
        labels: Sequence[str] | None = None,
        *,
        was: Sequence[str] | None = None,
        label: str | None = None,
        skip: bool = False,
        reviewer: str | None = None,
    ) -> Document:
        """Label one row, or with None take that back. ConflictError unless its labels `was` so."""
        lists = {"labels": labels, "was": was}
        body = {key: None if value is None else _several(value) for key, value in lists.items()}
        others = {"id": plain(id), "label": label, "skip": skip, "reviewer": reviewer}
        path = _path("datasets", name, "answers")
        return dict(self._connection.call("POST", path, json={**body, **others}))

    def retrain(self, name: str, **options: Any) -> Document:
        """Retrain the dataset's draft if that is due, and give the progress with its `curve`.

        `encoder` and `rules` are remembered. Pass the reply's `job` to `wait`.
        """
        return dict(self._connection.call("POST", _path("datasets", name, "draft"), json=options))

    def export_dataset(self, name: str, destination: FilePath | BinaryIO) -> None:
        """Write `name` or `name@revision` as Parquet, or to a path that ends in .csv or .xlsx."""
        ending = Path(destination).suffix.lower() if is_path(destination) else ""
        media_types = {f".{format}": media_type for format, media_type in EXPORT_TYPES.items()}
        if ending and ending not in media_types:
            raise RequestError(f"A dataset is written as .parquet, .csv or .xlsx, not {ending}.")
        headers = {"Accept": media_types[ending or ".parquet"]}
        self._download(_path("datasets", name, "file"), destination, headers=headers)

    def delete_dataset(self, name: str) -> None:
        self._connection.call("DELETE", _path("datasets", name), repeatable=False)

    def _run(
        self, path: str, data: Data, fields: Mapping[str, Any], wait: bool, labelled: bool = True
    ) -> JobReply:
        job: JobReply = self._post_once(path, data, fields, labelled, params={"wait": 0})
        return self.wait(job) if wait else job

    def _post_once(
        self, path: str, data: Data, fields: Mapping[str, Any], labelled: bool, **options: Any
    ) -> Any:
        """Retries carry one idempotency key, so the service acts on only the first that arrives."""
        headers = {"Idempotency-Key": str(uuid4())}
        with request_body(data, fields, labelled=labelled) as body:
            return self._connection.call("POST", path, headers=headers, **body, **options)

    def _download(self, path: str, destination: FilePath | BinaryIO, **options: Any) -> None:
        with self._connection.stream("GET", path, **options) as response:
            save(response.iter_bytes(), destination)


def _path(*segments: ModelRef) -> str:
    texts = list(map(reference, segments))
    if any(not text.strip(".") or "/" in text for text in texts):  # it would reach another route
        raise RequestError("A name cannot be empty, be only dots, or hold a slash.")
    return "".join(f"/{quote(text, safe='@')}" for text in texts)


def _several(values: Iterable[object] | int) -> list[Any]:
    """A lone name or id counts as a list of one, and not as its letters."""
    return [values] if isinstance(values, str | int) else list(plain(values))


def _job_id(job: str | JobReply) -> str:
    return job if isinstance(job, str) else job["id"]


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
