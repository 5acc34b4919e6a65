import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from app.settings import Settings
from core.frame import Frame, Texts, objects
from labelset.encoders import _load, embed, identify
from labelset.errors import EncoderUnavailableError, RequestError

MINILM = "Xenova/all-MiniLM-L6-v2"
QUANTISED = f"{MINILM}#onnx/model_quantized.onnx"


def vectors(encoder, *texts):
    frame = Frame(np.zeros((len(texts), 1), np.float32), {0: Texts(objects(texts))})
    return embed(frame, encoder).typed[0].embeddings


@pytest.mark.parametrize("name", [MINILM, QUANTISED])
def test_a_vector_carries_meaning_and_ignores_its_batch(name):
    encoder, size = identify(name)
    texts = "I want my money back", "please refund me", "the sky is blue", "word " * 9000, ""
    batch = vectors(encoder, *texts)

    assert batch.shape == (5, size) == (5, 384)
    assert batch[0] @ batch[1] > batch[0] @ batch[2] + 0.3
    assert np.array_equal(vectors(encoder, texts[1])[0], batch[1])
    assert np.isfinite(batch[3]).all()
    assert np.isnan(batch[4]).all()


def test_a_folder_is_known_by_its_checksum(tmp_path):
    (tmp_path / "onnx").mkdir()
    shutil.copy(hf_hub_download(MINILM, "tokenizer.json"), tmp_path)
    shutil.copy(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), tmp_path / "onnx/model.onnx")
    name = str(tmp_path)
    encoder, _ = identify(name)
    assert encoder.checksum == identify(QUANTISED)[0].checksum

    with (tmp_path / "tokenizer.json").open("a") as file:
        file.write("\n")
    _load.cache_clear()  # as in a new process
    with pytest.raises(EncoderUnavailableError, match="differs from the one"):
        vectors(encoder, "text")
    with pytest.raises(EncoderUnavailableError, match="cannot be loaded"):
        vectors(replace(encoder, name=f"{name}/absent"), "text")


def test_a_request_can_choose_only_what_the_operator_lists(tmp_path):
    with pytest.raises(RequestError, match="LABELSET_ENCODERS"):
        Settings(encoders=[MINILM]).check_offered(str(tmp_path))


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_the_import_unless_the_operator_chose(monkeypatch, given, expected):
    class Runtime:
        """Stands in for the module that imports onnxruntime."""

        def __getattr__(self, _):
            seen.add(os.environ.get("ORT_DISABLE_TELEMETRY"))
            raise ImportError

    seen = set()
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(given))
        patch.setitem(sys.modules, "labelset.encoders.onnx", Runtime())
        with pytest.raises(EncoderUnavailableError, match="not installed"):
            identify(MINILM)
    assert seen == {expected}
