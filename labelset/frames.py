"""pandas and Polars frames, in and out. Neither library is imported until a frame is asked for."""

from collections.abc import Sequence
from importlib import import_module
from io import BytesIO
from typing import Any, get_args

from labelset.errors import RequestError
from labelset.fields import FrameLibrary
from labelset.replies import Document


def is_frame(data: object) -> bool:
    return hasattr(data, "columns")


def is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def column_names(frame: Any) -> list[str]:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise RequestError("Two of the frame's columns have the same name. Rename one.")
    return names


def frame_rows(frame: Any) -> list[Any]:
    """Each row's values, with None for all kinds of missing value."""
    if is_pandas(frame):
        return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())
    return list(frame.rows())


def to_parquet(frame: Any) -> bytes | None:
    """None if pandas cannot write it: that takes pyarrow, and columns of one type each."""
    file = BytesIO()
    if not is_pandas(frame):
        frame.write_parquet(file)
        return file.getvalue()
    try:
        frame.set_axis(column_names(frame), axis="columns").to_parquet(file, index=False)
    except (ImportError, TypeError, ValueError):
        return None
    return file.getvalue()


def to_frame(records: Sequence[Document], columns: list[str], library: FrameLibrary) -> Any:
    if library not in get_args(FrameLibrary):
        raise RequestError(f"as_frame is 'pandas' or 'polars', not {library!r}.")
    by_column = {name: [record.get(name) for record in records] for name in columns}
    options = {"strict": False} if library == "polars" else {}
    return import_module(library).DataFrame(by_column, **options)
