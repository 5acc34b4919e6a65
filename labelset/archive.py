"""The one file format of the store: a JSON document and arrays, checksummed, in safetensors.

Reading one builds nothing but JSON values and arrays, so no file can run code.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np
import orjson
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from core.state import Arrays, State
from labelset.errors import DamagedFileError, LaterReleaseError
from labelset.files import replacing

Kind = Literal["model", "examples", "checkpoint", "part", "vectors", "encodings"]

# Models have a format of their own, as releases before 0.3 would skip the fields that they do not
# know, and then misread. Later ones go by the release that a model's card names.
_FORMAT, _MODEL_FORMAT = 1, 2

_HEADER = "labelset"
# Kept as an array of bytes, since a million feature names would outgrow the header.
_DOCUMENT = "document.json"


def write_archive(path: Path, kind: Kind, state: State) -> str:
    """Returns the checksum."""
    arrays = _stored_arrays(state)
    checksum = _checksum(arrays)
    header = {
        "kind": kind,
        "format": _MODEL_FORMAT if kind == "model" else _FORMAT,
        "sha256": checksum,
    }
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {_HEADER: orjson.dumps(header).decode()})
        except SafetensorError as error:
            # The library reports a failure of the system, such as a full disk, only as text.
            if found := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise
        # The library makes its files private, while the store's folders follow the umask.
        draft.chmod(path.parent.stat().st_mode & 0o666)
    return checksum


def read_archive(path: Path, kind: Kind) -> State:
    """Raises DamagedFileError with a reason that continues "the file is unusable: ..."."""
    try:
        with safe_open(path, "np", backend="pread") as file:
            stated = _stated_checksum(file.metadata(), kind)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(arrays) != stated:
            raise DamagedFileError("its content does not match its checksum")
        document = orjson.loads(arrays.pop(_DOCUMENT).tobytes())
    except FileNotFoundError:
        raise DamagedFileError("it is missing") from None
    except (SafetensorError, ValueError, TypeError, KeyError, AttributeError):
        raise DamagedFileError(f"it is cut short, or is not a labelset {kind} file") from None
    return State(document, arrays)


def checksum_of(state: State) -> str:
    """What `write_archive` would return."""
    return _checksum(_stored_arrays(state))


def _stored_arrays(state: State) -> Arrays:
    document = orjson.dumps(state.document, option=orjson.OPT_SERIALIZE_NUMPY)
    arrays = {name: np.ascontiguousarray(array) for name, array in state.arrays.items()}
    return arrays | {_DOCUMENT: np.frombuffer(document, np.uint8)}


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(orjson.dumps([name, array.dtype.str, array.shape]))
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _stated_checksum(metadata: dict[str, str], kind: Kind) -> object:
    header = orjson.loads(metadata[_HEADER])
    if header["kind"] != kind:
        raise DamagedFileError(f"it is not a labelset {kind} file")
    if header["format"] not in (_FORMAT, _MODEL_FORMAT):
        raise LaterReleaseError("its format needs a later release of labelset")
    return header["sha256"]
