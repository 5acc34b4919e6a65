import os
import shutil
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import labelset
from app.settings import Settings
from core.frame import Frame, Texts, objects
from labelset.encoders import _load, cache, embed, identify
from labelset.encoders.conventions import SentenceEncoder
from labelset.errors import EncoderUnavailableError, RequestError

MINILM = "Xenova/all-MiniLM-L6-v2"
QUANTISED = f"{MINILM}#onnx/model_quantized.onnx"


def vectors(encoder, *texts):
    frame = Frame(np.zeros((len(texts), 1), np.float32), {0: Texts(objects(texts))})
    return embed(frame, encoder).typed[0].embeddings


@pytest.mark.parametrize("name", [MINILM, QUANTISED])
def test_a_vector_carries_meaning_and_ignores_its_batch(name):
    encoder, size = identify(name)
    texts = "I want my money back", "please refund me", "the sky is blue", "word \ud800" * 9000, ""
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
    assert np.array_equal(vectors(encoder, "text"), vectors(identify(QUANTISED)[0], "text"))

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
        """Stands in for the first module that imports an extra's libraries."""

        def __getattr__(self, _):
            seen.add(os.environ.get("ORT_DISABLE_TELEMETRY"))
            raise ImportError

    seen = set()
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(given))
        patch.setitem(sys.modules, "labelset.encoders.files", Runtime())
        with pytest.raises(EncoderUnavailableError, match="not installed"):
            identify(MINILM)
    assert seen == {expected}


def test_the_default_is_offered_under_either_name():
    encoder, _ = identify("default")
    assert encoder.name == QUANTISED
    for listed, asked in product(["default", QUANTISED], repeat=2):
        Settings(encoders=[listed]).check_offered(asked)
        Settings(encoders=[listed]).check_encoder(encoder)
    with pytest.raises(RequestError, match="LABELSET_ENCODERS"):
        Settings().check_offered("default")


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the network."""
    seen, encode = [], SentenceEncoder.encode
    monkeypatch.setattr(SentenceEncoder, "encode", lambda s, t: seen.append(t) or encode(s, t))
    _load.cache_clear()
    yield seen
    _load.cache_clear()


THINGS = [f"there is a {thing} outside" for thing in ("dog", "bus", "cat", "van", "goat", "jeep")]


def fit(labelled):
    labels = [["animal"], ["vehicle"]] * 3
    return labelset.fit(
        THINGS,
        labels=labels[:labelled] + [None] * (6 - labelled),
        label_descriptions=["animal", "vehicle"],
        feature_types={"0": "text"},
        encoder="default",
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("labelled", [0, 1, 4])
def test_names_match_by_meaning_and_each_text_is_encoded_once(encoded, labelled):
    fit(0)
    model, texts = fit(labelled), ["I saw a puppy", "I saw a lorry", ""]
    found = model.predict(texts)
    assert [each["labels"] for each in found[:2]] == [["animal"], ["vehicle"]]
    assert len(encoded) == len(set(encoded))

    (alone,) = model.predict(texts[:1], explain=True)
    assert alone["probability"] == pytest.approx(found[0]["probability"], rel=1e-4)
    assert "puppy" in str(alone["explanation"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_explaining_a_long_text_encodes_it_only_a_few_times(encoded):
    words = [first + second for first, second in product("abcdefghij", repeat=2)]
    rows = {"labels": [["animal"], ["vehicle"]] * 3, "label_descriptions": ["animal", "vehicle"]}
    texts = [f"{thing} {' '.join(words)}" for thing in THINGS]
    model = labelset.fit(texts, **rows, feature_types={"0": "text"}, encoder="default")
    encoded.clear()
    model.predict([texts[0] + " ." * 2_000], explain=True)
    assert 1 < len(encoded) <= 17


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_folder_keeps_encodings_for_the_next_process(encoded, monkeypatch, tmp_path):
    def refit():
        _load.cache_clear()
        encoded.clear()
        model = fit(4)
        return set(encoded) & set(THINGS), model.predict(THINGS, marginals=True)

    monkeypatch.setenv("LABELSET_ENCODER_CACHE", str(tmp_path / "cache"))
    everything, answers = refit()
    assert everything == set(THINGS)
    assert refit() == (set(), answers)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert refit() == (everything, answers)


def recording(seen):
    """Each letter is a token."""

    def encode(text):
        seen.append(text)
        return np.ones(4, np.float32), np.ones((len(text), 4), np.float32)

    encoder = cache.CachedEncoder(encode)
    seen.pop()  # the text by which it found its size
    return encoder


def test_the_cache_is_bounded_and_still_answers_past_its_bound(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 100)
    seen = []
    encoder = recording(seen)
    texts = ["a" * length for length in range(1, 20)]
    assert [len(states) for states in encoder.states(texts)] == list(range(1, 20))
    encoder.states(texts[:1])
    assert seen == [*texts, "a"]


def test_a_large_table_leaves_only_its_vectors(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_MOST_BYTES", 1_000)
    seen, texts = [], list(map(str, range(20)))
    for _ in range(2):
        encoder = recording(seen)
        with encoder.kept_in(tmp_path / "kept"):
            encoder.vectors(texts)
    encoder.states(texts[:1])
    assert seen == [*texts, "0"]
