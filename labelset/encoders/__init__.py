"""Pretrained text encoders, which need the extra `labelset[encoders]`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from core.examples import Examples
from core.frame import Frame, Texts
from labelset.encoders.cache import CachedEncoder
from labelset.errors import EncoderUnavailableError
from labelset.messages import cause, show
from labelset.names import EncoderId, encoder_name


def identify(name: str) -> tuple[EncoderId, int]:
    """The encoder of this name as it is at present, and the size of its vectors."""
    with _opening(name):
        from labelset.encoders.onnx import locate

        encoder = locate(encoder_name(name), None)[0]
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
    with _opening(wanted.name):
        from labelset.encoders.onnx import OnnxEncoder, locate

        found, *files = locate(wanted.name, wanted.revision)
        if found.checksum == wanted.checksum:
            encoder = OnnxEncoder(*files)
            return CachedEncoder(encoder.states, encoder.size)
    raise EncoderUnavailableError(
        f"The encoder {show(wanted.name)} differs from the one that the model was trained "
        f"with: its checksum starts {found.checksum[:12]}, not {wanted.checksum[:12]}. "
        "Restore its files, or train the model again."
    )


@contextmanager
def _opening(name: str) -> Iterator[None]:
    # onnxruntime sends usage data to its maker unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        yield
    except ImportError:
        raise EncoderUnavailableError(
            "Encoders are not installed: pip install 'labelset[encoders]'."
        ) from None
    except Exception as error:  # the three libraries' errors have no common base
        raise EncoderUnavailableError(
            f"The encoder {show(name)} cannot be loaded ({cause(error)}). It must be a Hugging "
            "Face model or a folder, with tokenizer.json and onnx/model.onnx."
        ) from None
