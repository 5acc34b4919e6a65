"""An expert from outside the core, as docs/auto.md describes one."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from core import ALGORITHMS
from core.algorithms.auto.estimator import FAMILIES
from core.algorithms.auto.experts.base import Expert, Family, Trained, Trial, scores_from_logits
from core.errors import CorruptModelError
from core.estimator import memory_needed
from core.examples import Examples
from core.explanation import explain
from core.frame import Frame, Texts, objects
from core.model import Model
from core.monitor import Monitor
from tests.core.support import generated

Auto = ALGORITHMS["auto"]
NAMES = tuple(f"topic{letter}" for letter in "abcdef")


@dataclass(frozen=True)
class CapitalsExpert(Expert, kind="testing/capitals"):
    """A label is on if its name is in capitals, which the encoded terms do not show."""

    names: tuple[str, ...]

    def predict(self, batch):
        return scores_from_logits(self.logits(batch.frame))

    def logits(self, frame):
        texts = frame.typed[0].strings
        return np.where([[name.upper() in text for name in self.names] for text in texts], 3.0, -3)


@dataclass
class Capitals(Family):
    has_one_split: bool = False

    def suits(self, size, plan):
        return size.letters > 0

    def memory(self, size, plan):
        return 1 << 40

    def trials(self, problem):
        def train(share):
            expert, logits = CapitalsExpert(problem.examples.label_names), problem.untested()
            for _, test in problem.splits[:1] if self.has_one_split else problem.splits:
                logits[test] = expert.logits(problem.examples.source[test])
            if self.has_one_split:
                problem.monitor.progress(7, 7777)
            return Trained(expert, scores_from_logits(logits), {})

        return [Trial("capitals", train, is_costly=self.has_one_split)]


def shouted_names(rows, seed=0):
    labels = np.random.default_rng(seed).random((rows, len(NAMES))) < 0.4
    words = np.where(labels, np.char.upper(NAMES), NAMES)
    texts = Texts(objects(" ".join([*own, f"row{n}"]) for n, own in enumerate(words)))
    frame = Frame(np.zeros((rows, 1), np.float32), {0: texts})
    return replace(Examples.checked(frame, labels), label_names=NAMES)


def with_capitals(**options):
    # Evaluations copy an estimator in this way.
    return replace(Auto(families=(*FAMILIES, Capitals(**options))), effort="fast")


@pytest.fixture(scope="module")
def model():
    return with_capitals().fit_examples(shouted_names(100))


def test_it_is_fitted_stored_and_loaded(model):
    unseen = shouted_names(3_000, seed=1)
    loaded = Model.from_state(model.to_state(), 1, len(NAMES))
    np.testing.assert_array_equal(loaded.answer(unseen.frame).sets, unseen.labels)
    without = Auto(effort="fast").fit_examples(shouted_names(100))
    assert (without.answer(unseen.frame).sets == unseen.labels).all(axis=1).mean() < 0.2


def test_an_explanation_withholds_words_from_it(model):
    row = shouted_names(1, seed=1)
    reason = next(explain(model, row.frame, row.labels)).reasons[0]
    assert reason.in_favour[0].variable.term == NAMES[reason.label]
    assert reason.in_favour[0].weight > 3


def test_a_single_split_leaves_the_held_out_rows_as_they_were():
    class Recorder(Monitor):
        totals = ()

        def progress(self, done, total):
            self.totals += (total,)

    examples, monitor = shouted_names(150), Recorder()
    model = with_capitals(has_one_split=True).fit_examples(examples, monitor=monitor)
    assert CapitalsExpert(NAMES) in model.predictor.winner.experts
    assert model.held_out.bin_rows.sum() == 150
    assert model.held_out.scores.exact_match < 0.95  # most rows were scored without it
    assert 7777 in monitor.totals
    unseen = shouted_names(100, seed=1)
    assert (model.answer(unseen.frame).sets == unseen.labels).all(axis=1).mean() > 0.95


def test_it_is_tried_and_counted_only_where_it_suits():
    numbers = Examples.checked(*generated())
    assert memory_needed(with_capitals(), shouted_names(100)) > 1 << 40
    assert memory_needed(with_capitals(), numbers) < 1 << 30
    tried = with_capitals().fit_examples(numbers).predictor.candidates
    assert "capitals" not in {candidate.name for candidate in tried}


def test_a_process_without_the_extra_says_what_to_install(model):
    load = "import pickle, sys, core.model as m\n"
    load += "m.Model.from_state(pickle.load(sys.stdin.buffer), 1, 6)"
    state = pickle.dumps(model.to_state())
    run = subprocess.run([sys.executable, "-c", load], input=state, capture_output=True)
    assert "MissingExtraError" in run.stderr.decode()
    assert "pip install 'labelset[testing]'" in run.stderr.decode()


def test_an_unknown_kind_of_no_extra_is_still_corrupt(model):
    state = model.to_state()
    state.document["predictor"]["kind"] = "x]' other '[y/z"
    with pytest.raises(CorruptModelError):
        Model.from_state(state, 1, len(NAMES))
