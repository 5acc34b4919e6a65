import copy
import pickle
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import labelset
from core.algorithms.auto.experts.base import Batch
from core.algorithms.auto.plan import plan_for
from core.algorithms.auto.race import build_problem
from core.examples import Examples
from core.features.encoding import Encoding
from core.frame import Frame, Texts, objects
from core.monitor import SILENT, Monitor
from labelset.encoders import trainer
from labelset.encoders.files import locate
from labelset.encoders.onnx import OnnxNetwork
from labelset.encoders.pytorch import TorchNetwork
from labelset.encoders.trainer import Tuner, tune
from labelset.errors import EncoderUnavailableError, RequestError
from tests.library.tiny_encoder import LETTERS, tiny_encoder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TUNED = {"params": {"fine_tune": True}, "feature_types": {"0": "text"}}
NAMES = "x", "z"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny_encoder(folder := tmp_path_factory.mktemp("tiny"), tokens=16)
    return folder


@pytest.fixture
def unexported(monkeypatch):
    """Tracing a network takes far longer than tuning a tiny one."""
    monkeypatch.setattr(TorchNetwork, "exporter", lambda *_: bytes)


def lettered(rows):
    """A label is on if its letter is in the text. Some texts take two pieces."""
    random = np.random.default_rng(0)
    labels = random.random((rows, 2)) < 0.4
    others = [random.choice(list(LETTERS[:20]), random.integers(4, 18)) for _ in labels]
    texts = [" ".join([*o, *np.compress(on, NAMES)]) for o, on in zip(others, labels, strict=True)]
    return texts, labels


def problem_of(texts, labels, weights=None, monitor=SILENT):
    frame = Frame(np.zeros((len(texts), 1), np.float32), {0: Texts(objects(texts))})
    examples = replace(Examples.checked(frame, labels, (), weights), label_names=NAMES)
    examples = Encoding.fit(examples).encode(examples)
    return build_problem(examples, plan_for("balanced", examples.size), 0, monitor)


def tuned(folder, *rows, **options):
    return tune(Tuner(problem_of(*rows, **options), locate(str(folder))))


def test_what_is_served_is_what_was_scored_and_has_learned(folder, monkeypatch):
    monkeypatch.setattr(trainer, "_ONE_SPLIT_FROM", 300)
    texts, labels = lettered(300)
    expert, held_out, *_ = tuned(folder, texts, labels)
    problem = problem_of(texts, labels)
    served = expert.predict(Batch(problem.matrix, None, problem.examples.source)).logits

    (scored,) = np.isfinite(held_out.logits[:, 0]).nonzero()
    np.testing.assert_array_equal(scored, problem.many_splits[0].test)
    np.testing.assert_allclose(served[scored], held_out.logits[scored], atol=0.02)
    assert ((served > 0) == labels)[scored].mean() > 0.9


def test_a_row_is_scored_by_a_network_that_never_saw_it(folder, unexported):
    texts, labels = lettered(30)
    problem = problem_of(texts, labels)
    before, (_, test) = tune(Tuner(problem, locate(str(folder)))), problem.few_splits[0]
    labels[test] ^= True
    flipped = replace(problem, examples=replace(problem.examples, targets=labels))
    after = tune(Tuner(flipped, locate(str(folder))))

    change = (after.held_out.logits - before.held_out.logits)[test]
    assert np.ptp(change, axis=0).max() < 1e-6  # only the fold's offset is taken away anew
    assert not np.allclose(after.expert.directions, before.expert.directions)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_unknown_labels_and_light_rows_do_not_mislead_it(folder, unexported, is_weighted):
    texts, labels = lettered(150)
    is_spoiled = np.arange(150) % 5 < 3
    if is_weighted:
        given = labels ^ is_spoiled[:, None], np.where(is_spoiled, 0.01, 2)
    else:  # Taken for off, these would outnumber the others.
        given = (np.where(is_spoiled[:, None], np.nan, labels),)
    assert ((tuned(folder, texts, *given).held_out.logits > 0) == labels).mean() > 0.7


class Stopped(Exception):
    pass


class Stopping(Monitor):
    def __init__(self, at=None, saved=None):
        self.at, self.saved, self.steps = at, saved, []

    def progress(self, done, total):
        self.steps.append(done)
        if done == self.at:
            raise Stopped

    def save(self, checkpoint):
        self.saved = copy.deepcopy(checkpoint)

    def load(self):
        return self.saved


def test_it_stops_when_told_and_resumes_as_if_it_had_not(folder, unexported):
    texts, labels = lettered(30)
    whole = tuned(folder, texts, labels, monitor=(ended := Stopping()))
    with pytest.raises(Stopped):
        tuned(folder, texts, labels, monitor=(stopped := Stopping(at=60)))

    for saved, first in (stopped.saved, [50]), (ended.saved, []):
        resumed = tuned(folder, texts, labels, monitor=(monitor := Stopping(saved=saved)))
        assert monitor.steps[:1] == first
        np.testing.assert_array_equal(resumed.held_out.logits, whole.held_out.logits)
        np.testing.assert_array_equal(resumed.expert.directions, whole.expert.directions)

    tuned(folder, texts, ~labels, monitor=(other := Stopping(saved=ended.saved)))
    assert other.steps[0] == 0


def test_a_tuned_model_answers_every_query_from_its_file(folder, tmp_path):
    texts, labels = lettered(40)
    tags = [np.compress(on, NAMES).tolist() for on in labels]
    options = {"label_descriptions": NAMES, "rules": {"max_labels": 2}, "encoder": str(folder)}
    model = labelset.fit(texts, labels=tags, **options, **TUNED)
    model.save(tmp_path / "m.safetensors")
    query = {"top_k": 4, "marginals": True, "explain": True, "allow_empty": True}
    answers = model.predict([*texts[:3], ""], **query)

    assert "'name': 'tuned encoder'" in str(model.describe())
    assert not any("Fine-tuning" in warning for warning in model.describe()["warnings"])
    for copied in labelset.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(model)):
        assert copied.predict([*texts[:3], ""], **query) == answers
    for answer in answers:
        sets = answer, *answer["alternatives"]
        assert sum(own["probability"] for own in sets) == pytest.approx(1)
    assert sys.prefix.encode() not in (tmp_path / "m.safetensors").read_bytes()


def test_with_too_few_rows_it_says_so(folder):
    rows = {"labels": [["x"], ["z"], None], "label_descriptions": NAMES, "encoder": str(folder)}
    with pytest.warns(UserWarning, match="Fine-tuning needs 10 labelled rows"):
        labelset.fit(["a x", "b z", "c x"], **rows, **TUNED)


def test_what_cannot_be_tuned_is_refused_before_any_work(folder, monkeypatch):
    texts = [f"text number {number}" for number in range(301)]
    few, many = ([[str(number % count)] for number in range(301)] for count in (2, 301))
    with pytest.raises(RequestError, match="Name one as `encoder`"):
        labelset.fit(texts, labels=few, **TUNED)
    with pytest.raises(RequestError, match="fine_tune"):
        labelset.fit(texts, labels=few, encoder=str(folder), algorithm="br", **TUNED)
    with pytest.raises(RequestError, match="at most 300 labels"):
        labelset.fit(texts, labels=many, encoder=str(folder), **TUNED)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(EncoderUnavailableError, match=r"pip install 'labelset\[tuning\]'"):
        labelset.fit(texts, labels=few, encoder="default", **TUNED)


def test_a_graph_from_a_model_s_file_cannot_read_other_files(tmp_path, monkeypatch):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> '
        "g (int64[1, N] input_ids) => (float[1, N, 4] states) { states = Gather(table, input_ids) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="f"), "table"))
    onnx.save(model, path := tmp_path / "g.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)

    assert OnnxNetwork(path)([1]).tolist() == [[0, 1, 0, 0]]
    with pytest.raises(Exception, match=r"(?i)external data"):
        OnnxNetwork(path.read_bytes())
