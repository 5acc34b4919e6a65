"""An encoder gives the vectors that sentence-transformers gives, or is refused."""

import hashlib
import json
import sys

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize

from core.features.matching import MOST_TOKENS, unit
from labelset.encoders import _load, identify
from labelset.encoders.conventions import Splitter
from labelset.encoders.pytorch import TorchNetwork
from labelset.errors import EncoderUnavailableError
from labelset.names import EncoderId
from tests.library.tiny_encoder import SIZE, tiny_encoder

TEXTS = ["refund me", "The parcel is late"]
PROMPT = {"prompts": {"query": "topic: "}, "default_prompt_name": "query"}
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
DECLARED = {
    **{mode: {"pooling": {"pooling_mode": mode}} for mode in MODES},
    "two poolings": {"pooling": {"pooling_mode": ["mean", "cls"]}},
    "dense": {"after": [Dense(SIZE, 8), Normalize(), Dense(8, 5, False, None)]},
    "prompt": PROMPT,
    "unpooled prompt": {"pooling": {"include_prompt": False}, **PROMPT},
    "unused prompt": {"prompts": PROMPT["prompts"]},
}


def vectors(folder, texts=TEXTS):
    return _load(identify(str(folder))[0]).vectors(texts)


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("declared", DECLARED.values(), ids=DECLARED)
def test_what_is_declared_is_followed(tmp_path, declared):
    expected = tiny_encoder(tmp_path, **declared).encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(vectors(tmp_path), expected, atol=1e-5)


def test_the_older_spelling_of_a_pooling(tmp_path):
    expected = unit(tiny_encoder(tmp_path, **DECLARED["cls"]).encode(TEXTS))
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    edit(tmp_path / "1_Pooling/config.json", lambda _: flags)
    np.testing.assert_allclose(vectors(tmp_path), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "reason"),
    [(LayerNorm(SIZE), "LayerNorm"), (Dense(SIZE, 8, True, torch.nn.ReLU()), "dense layer")],
)
def test_what_cannot_be_followed_is_refused(tmp_path, module, reason):
    tiny_encoder(tmp_path, [module])
    with pytest.raises(EncoderUnavailableError, match=f"{reason}.* not supported"):
        identify(str(tmp_path))


def test_neither_a_pickle_nor_a_repository_s_code_is_loaded(tmp_path):
    tiny_encoder(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    edit(tmp_path / "config.json", lambda config: config | own)
    with pytest.raises(EncoderUnavailableError, match="custom code"):
        identify(str(tmp_path))
    assert not (tmp_path / "ran").exists()

    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(EncoderUnavailableError, match=r"no model\.safetensors"):
        identify(str(tmp_path))


def test_missing_weights_are_not_left_random(tmp_path):
    tiny_encoder(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {n: w for n, w in weights.items() if "query" not in n}, tmp_path / "model.safetensors"
    )
    with pytest.raises(EncoderUnavailableError, match=r"lack .*query"):
        identify(str(tmp_path))


def test_safetensors_name_the_extra_that_they_need(tmp_path, monkeypatch):
    tiny_encoder(tmp_path)
    monkeypatch.delitem(sys.modules, "labelset.encoders.pytorch")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(EncoderUnavailableError, match=r"pip install 'labelset\[tuning\]'"):
        identify(str(tmp_path))


def test_a_long_text_is_covered_by_pieces_up_to_a_bound(tmp_path):
    model, words = tiny_encoder(tmp_path, tokens=32, **PROMPT), "abc de f " * 20
    splitter = Splitter.declared(tmp_path)
    pieces = splitter(words)
    assert {tuple(piece[:7]) for piece in pieces} == {tuple(splitter("")[0][:7])}
    assert [token for p in pieces for token in p[7:-1]] == model.tokenizer.encode(words)[1:-1]
    assert sum(map(len, splitter(words * 500))) == MOST_TOKENS
    one, other = vectors(tmp_path, [f"{words} yes", f"{words} no"])
    assert np.abs(one - other).max() > 1e-3


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """In ONNX with external data, declaring CLS pooling and a prompt."""
    folder = tmp_path_factory.mktemp("exported")
    model = tiny_encoder(folder, tokens=280, **DECLARED["cls"], **PROMPT)
    graph = onnx.load_from_string(TorchNetwork(folder).exporter([2, 5, 6, 3])())
    (folder / "onnx").mkdir()
    (folder / "model.safetensors").unlink()
    onnx.save(graph, folder / "onnx/model.onnx", save_as_external_data=True, location="weights.bin")
    return folder, model


def test_onnx_weights_follow_it_too(exported):
    folder, model = exported
    np.testing.assert_allclose(vectors(folder), unit(model.encode(TEXTS)), atol=2e-3)


@pytest.mark.parametrize("file", ["onnx/weights.bin", "1_Pooling/config.json"])
def test_the_checksum_covers(exported, file):
    folder, _ = exported
    before, content = identify(str(folder))[0], (folder / file).read_bytes()
    (folder / file).write_bytes(content + b" ")
    assert identify(str(folder))[0].checksum != before.checksum
    (folder / file).write_bytes(content)


def test_a_model_of_an_earlier_release_keeps_its_vectors(exported):
    """They are the mean over the first 256 tokens, with no prompt."""
    (folder, model), texts = exported, [*TEXTS, "abc de " * 100]
    files = folder / "tokenizer.json", folder / "onnx/model.onnx"
    digests = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
    found = _load(EncoderId(str(folder), hashlib.sha256(digests).hexdigest())).vectors(texts)

    model.max_seq_length = 256
    states = model.encode(texts, prompt="", output_value="token_embeddings")
    np.testing.assert_allclose(found, [unit(s.mean(0).numpy()) for s in states], atol=2e-3)
