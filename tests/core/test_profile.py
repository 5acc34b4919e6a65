from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from core import CoreError, Query
from core.evaluation import drift
from core.examples import Examples
from core.frame import Dates, Frame, Lists, Texts, Vectors, objects
from core.model import Model
from tests.core.support import generated, make

KELVIN, ZONE, TEXT, CAST, DAY, VECTOR = range(6)


def table(rows, seed, words="abcdefgh"):
    random = np.random.default_rng(seed)
    values = np.zeros((rows, 6), np.float32)
    values[:, KELVIN], values[:, ZONE] = random.normal(300, 2, rows), random.integers(3, size=rows)
    texts = (" ".join(map("".join, w)) for w in random.choice(list(words), (rows, 12, 2)))
    typed = {
        TEXT: Texts(objects(texts)),
        CAST: Lists(objects(tuple(c) for c in random.choice(list(words), (rows, 2)).tolist())),
        DAY: Dates(random.uniform(1.6e9, 1.7e9, rows)),
        VECTOR: Vectors(random.normal(size=(rows, 16)).astype(np.float32)),
    }
    return Frame(values, typed)


def changed(frame, feature, column):
    if feature in frame.typed:
        return Frame(frame.values, {**frame.typed, feature: column})
    values = frame.values.copy()
    values[:, feature] = column
    return Frame(values, frame.typed)


@pytest.fixture(scope="module")
def model():
    frame = table(600, 0)
    labels = np.column_stack([frame.values[:, KELVIN] > 301, frame.values[:, ZONE] == 1])
    fitted = make("br", calibrate=True).fit_examples(Examples.checked(frame, labels, [ZONE]))
    return Model.from_state(fitted.to_state(), 6, 2)


NEW, FOREIGN = table(300, 1), table(300, 1, "stuvwxyz")
ODD = [
    (KELVIN, NEW.values[:, KELVIN] - 273),
    (KELVIN, np.nan),
    (ZONE, np.nan),
    (TEXT, FOREIGN.typed[TEXT]),
    (TEXT, Texts(objects([""] * 300))),
    (CAST, Lists(objects([()] * 300))),
    (DAY, Dates(np.full(300, np.nan))),
    (VECTOR, Vectors(NEW.typed[VECTOR].values * 20)),
]


def test_rows_like_the_training_rows_raise_no_alarm(model):
    answers, found = model.answer(NEW, Query(accept=0.5)), drift(model, NEW)
    assert not answers.unfamiliar.any()
    assert answers.accepted.all()
    assert not any(shift.drifted for shift in [*found.columns, *found.labels])


@pytest.mark.parametrize(("feature", "column"), ODD)
def test_an_odd_column_is_named_and_its_rows_are_not_accepted(model, feature, column):
    frame = changed(NEW, feature, column)
    answers, found = model.answer(frame, Query(accept=0.5)), drift(model, frame)
    assert (answers.unfamiliar_features == [feature, -1, -1]).all()
    assert not answers.accepted.any()
    assert [shift.feature for shift in found.columns if shift.drifted] == [feature]
    assert found.columns[0].feature == feature
    assert found.unfamiliar == 1


@pytest.mark.parametrize(
    ("feature", "column"),
    [
        (KELVIN, NEW.values[:, KELVIN] + 2),
        (ZONE, 2),
        (CAST, FOREIGN.typed[CAST]),
        (DAY, Dates(NEW.typed[DAY].seconds + 1e9)),
    ],
)
def test_familiar_rows_can_drift(model, feature, column):
    found = drift(model, changed(NEW, feature, column))
    assert [shift.feature for shift in found.columns if shift.drifted] == [feature]
    assert found.unfamiliar == 0


@pytest.mark.parametrize("has_record", [True, False])
def test_predicted_labels_drift(model, has_record):
    model = model if has_record else replace(model, held_out=None)
    worst, other = drift(model, changed(NEW, KELVIN, 295)).labels
    assert (worst.label, worst.drifted, other.drifted) == (0, True, False)
    assert worst.observed < 0.05 < 0.2 < worst.expected


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_a_wide_table_with_long_tails_and_stray_gaps_raises_few_alarms(layout):
    random = np.random.default_rng(0)
    values = random.pareto(1.5, (1500, 600)).astype(np.float32)
    values[random.random(values.shape) < 0.001] = np.nan
    model = make("br").fit(layout(values[:500]), generated(500)[1]).model_
    assert model.answer(layout(values[500:])).unfamiliar.mean() < 0.02
    values[:, 77] = -1e6
    assert (model.answer(layout(values)).unfamiliar_features == 77).any(axis=1).all()


def test_one_wild_training_value_does_not_hide_a_change_of_units():
    values, labels = generated(3000)
    values[0, 0] = -9999
    model = make("br").fit(values, labels).model_
    assert model.answer(values[1:] - [273, 0, 0, 0, 0, 0]).unfamiliar.all()


def test_a_new_category_is_familiar_where_many_were_seen_once():
    values, labels = generated(300)
    values[:, 0] = np.random.default_rng(0).integers(200, size=300)
    model = make("br").fit(values, labels, categorical=[0]).model_
    values[:, 0] = np.nan
    assert not model.answer(values).unfamiliar.any()


def test_an_older_model_cannot_tell(model):
    older = replace(model, profile=None)
    assert older.answer(NEW).unfamiliar is None
    with pytest.raises(CoreError, match="Train it again"):
        drift(older, NEW)


@pytest.mark.parametrize(
    "values",
    [csr_array(np.eye(40)), np.full((40, 2), np.nan), np.full((40, 1), -3e38) * np.eye(40, 1)],
)
def test_columns_with_nothing_to_watch_are_stored_and_compared(values):
    model = make("br").fit(values, generated(40)[1]).model_
    model = Model.from_state(model.to_state(), values.shape[1], 4)
    assert not model.answer(values).unfamiliar.any()
    assert not any(shift.drifted for shift in drift(model, Frame.of(values)).columns)
