"""Pretrained text encoders. ONNX weights need the extra `encoders`, and safetensors `tuning`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from core.examples import Examples
from core.frame import Frame, Texts
from labelset.encoders.cache import CachedEncoder
from labelset.errors import EncoderUnavailableError
from labelset.messages import cause, show
from labelset.names import EncoderId, encoder_name

if TYPE_CHECKING:
    from labelset.encoders.conventions import Network
    from labelset.encoders.files import EncoderFiles

_NEEDED_FILES = (
    " It must be a Hugging Face model or a folder, with tokenizer.json and either onnx/model.onnx "
    "or model.safetensors."
)
_OF_TUNING = ("onnx", "onnx_ir", "onnxscript", "torch", "transformers")


def identify(name: str) -> tuple[EncoderId, int]:
    """The encoder of this name as it is at present, and the size of its vectors."""
    with opening(f"The encoder {show(name)}", _NEEDED_FILES):
        from labelset.encoders.files import locate

        files = locate(encoder_name(name))
        encoder = EncoderId(encoder_name(name), files.checksum, files.revision)
    return encoder, _load(encoder).size


def with_vectors(examples: Examples, encoder: EncoderId | None) -> Examples:
    if encoder is None:
        return examples
    return with_reader(replace(examples, typed=embed(examples.frame, encoder).typed), encoder)


def with_reader(examples: Examples, encoder: EncoderId) -> Examples:
    """The texts, labelled or not, can then give their token states on demand."""

    def reading(frame: Frame) -> Frame:
        texts = {p: c for p, c in frame.typed.items() if isinstance(c, Texts)}
        typed = {p: replace(column, reader=_load(encoder).states) for p, column in texts.items()}
        return replace(frame, typed={**frame.typed, **typed})

    others = None if examples.unlabelled is None else reading(examples.unlabelled)
    return replace(examples, typed=reading(examples.frame).typed, unlabelled=others)


def embed(frame: Frame, encoder: EncoderId | None) -> Frame:
    """The frame with a vector for each of its texts, or as it is without an encoder."""
    if encoder is None:
        return frame
    loaded = _load(encoder)
    typed = {
        position: Texts(column.strings, loaded.vectors(column.strings.tolist()), loaded.states)
        for position, column in frame.typed.items()
        if isinstance(column, Texts)
    }
    return replace(frame, typed={**frame.typed, **typed})


@contextmanager
def remembering(encoder: EncoderId | None) -> Iterator[None]:
    """If LABELSET_ENCODER_CACHE names a folder, what is encoded outlasts the process there."""
    if encoder is None or not (folder := os.environ.get("LABELSET_ENCODER_CACHE")):
        yield
        return
    with _load(encoder).kept_in(Path(folder, f"{encoder.checksum[:16]}.safetensors")):
        yield


@lru_cache(maxsize=4)
def _load(wanted: EncoderId) -> CachedEncoder:
    with opening(f"The encoder {show(wanted.name)}", _NEEDED_FILES):
        from labelset.encoders.conventions import SentenceEncoder, Splitter
        from labelset.encoders.files import TOKENIZER, locate

        files = locate(wanted.name, wanted.revision)
        if wanted.checksum == files.checksum:
            return CachedEncoder(SentenceEncoder.declared(_network(files), files.folder).encode)
        if wanted.checksum == files.first_checksum:  # the mean over one piece, whatever is declared
            splitter = Splitter((files.folder / TOKENIZER).read_bytes())
            return CachedEncoder(SentenceEncoder(_network(files), splitter).encode)
    raise EncoderUnavailableError(
        f"The encoder {show(wanted.name)} differs from the one that the model was trained "
        f"with: its checksum starts {files.checksum[:12]}, not {wanted.checksum[:12]}. "
        "Restore its files, or train the model again."
    )


def _network(files: "EncoderFiles") -> "Network":
    if files.is_onnx:
        from labelset.encoders.onnx import OnnxNetwork

        return OnnxNetwork(files.weights[0])
    from labelset.encoders.pytorch import TorchNetwork

    return TorchNetwork(files.folder).states


@contextmanager
def opening(subject: str, advice: str = "") -> Iterator[None]:
    """Around the import of an extra's libraries, and the loading of an encoder with them."""
    # onnxruntime sends usage data to its maker unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # PyTorch's threads spin as they wait, which makes it many times slower on a shared core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        yield
    except ImportError as error:
        extra = "tuning" if (error.name or "").partition(".")[0] in _OF_TUNING else "encoders"
        raise EncoderUnavailableError(
            f"{subject} needs an extra that is not installed: pip install 'labelset[{extra}]'."
        ) from None
    except Exception as error:  # the libraries' errors have no common base
        raise EncoderUnavailableError(
            f"{subject} cannot be loaded ({cause(error)}).{advice}"
        ) from None
