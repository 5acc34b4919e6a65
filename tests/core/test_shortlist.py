"""The model for very many labels: against enumeration, and on generated data."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp

from core import ALGORITHMS, CoreError, Query
from core.algorithms.shortlist import joint as joint_module
from core.algorithms.shortlist.joint import HeadTailPosterior
from core.algorithms.shortlist.machines import squared_hinge
from core.algorithms.shortlist.predictor import fit_shortlist
from core.errors import CorruptModelError
from core.examples import Examples
from core.explanation import dependencies, explain
from core.model import Model
from core.monitor import SILENT
from core.posterior.bag import table_marginals
from core.query.conditional import Conditional
from core.query.rules import Rules
from core.query.types import OBJECTIVES
from core.state import State
from tests.core.support import all_sets, assert_same_answers, distribution, generated, index_of

SETS = all_sets(12)
N_LABELS = 400


def random_posterior(seed, rows=3, labels=12, head=4):
    """And its scores, rows by all sets, worked out one set at a time."""
    random = np.random.default_rng(seed)
    heads = np.array([random.permutation(labels)[:head] for _ in range(rows)])
    table, logits = random.normal(size=(rows, 2**head)), random.normal(-1.5, 1.5, (rows, labels))
    np.put_along_axis(logits, heads, 0, axis=1)
    scores = [
        t[SETS[:, h] @ 2 ** np.arange(head)] + SETS @ w
        for h, t, w in zip(heads, table, logits, strict=True)
    ]
    return HeadTailPosterior(heads, table, logits), np.array(scores)


@pytest.mark.parametrize("share_known", [0, 0.3, 0.9])
@pytest.mark.parametrize("seed", range(3))
def test_the_posterior_agrees_with_enumeration(seed, share_known):
    (posterior, scores), random = random_posterior(seed), np.random.default_rng(seed)
    known = (random.choice([-1, 1], (3, 12)) * (random.random((3, 12)) < share_known)).astype(
        np.int8
    )
    scores[(np.where(SETS, 1, -1) * known[:, None] < 0).any(axis=-1)] = -np.inf
    posterior, chances = posterior.given(known) if share_known else posterior, distribution(scores)

    np.testing.assert_allclose(posterior.score(SETS[None]), scores)
    np.testing.assert_allclose(posterior.log_mass(), logsumexp(scores, axis=1))
    np.testing.assert_allclose(posterior.marginals(), chances @ SETS, atol=1e-12)
    np.testing.assert_allclose(
        posterior.sample(8000, 0).sets.mean(axis=1), chances @ SETS, atol=0.03
    )
    for k in (1, 2, 40):
        sets, best, _ = posterior.best(k)
        np.testing.assert_allclose(best, -np.sort(-scores)[:, :k])
        real = best > -np.inf
        np.testing.assert_allclose(posterior.score(sets)[real], best[real])


@pytest.mark.parametrize("likeliest", [1, 3, 12])
@pytest.mark.parametrize("seed", range(4))
def test_rules_over_a_shortlist_agree_with_enumeration(seed, likeliest, monkeypatch):
    monkeypatch.setattr(joint_module, "_LIKELIEST_OF_TAIL", likeliest)
    rules = Rules(12, implies=((0, 1), (5, 1)), exclusive=((2, 3),), min_labels=seed % 3)
    posterior, scores = random_posterior(seed)
    known = np.zeros((3, 12), np.int8)
    known[1, 0], known[2, 1] = 1, -1
    scores[:, ~rules.allows(SETS)] = -np.inf
    chances = distribution(scores, known)

    conditional = Conditional(posterior, known, allow_empty=True, seed=0, rules=rules)
    ranking, drawn = conditional.best(1), conditional.posterior.sample(20_000, seed=0)

    found = chances[np.arange(3), index_of(ranking.sets[:, 0])]
    assert (found > 0).all()
    np.testing.assert_allclose(found[ranking.proven], chances.max(axis=1)[ranking.proven])
    assert ranking.proven.all() or likeliest < 12
    np.testing.assert_allclose(table_marginals(drawn), chances @ SETS, atol=0.03)
    masses = logsumexp(np.where(chances > 0, scores, -np.inf), axis=1)
    np.testing.assert_allclose(logsumexp(drawn.scores, axis=1), masses, atol=0.05)
    assert conditional.marginals[1].all()


def test_a_machine_minimises_its_loss():
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(30, 40)) / 6 + 0.05, random.uniform(0.5, 2, 30)
    gram, is_positive = rows @ rows.T, np.arange(30) < 5

    def loss(duals):
        slack = np.maximum(np.where(is_positive, 1 - gram @ duals, gram @ duals), 0)
        return weights @ slack**2 + 0.5 * duals @ gram @ duals

    ours = squared_hinge(gram.astype(np.float32), is_positive, weights.astype(np.float32))
    assert loss(ours) == pytest.approx(minimize(loss, np.zeros(30)).fun, rel=1e-3)


@cache
def topics(kind, rows=2200):
    """Each row has a label, and mostly its partner too, of which the features say nothing."""
    random = np.random.default_rng(0)
    first = 2 * random.integers(N_LABELS // 2, size=rows)
    labels = np.eye(N_LABELS, dtype=bool)[first]
    labels[np.arange(rows), first + 1] = random.random(rows) < 0.9
    if kind == "dense":
        centres = random.normal(size=(N_LABELS, 8))
        return (centres[first] + 0.15 * random.normal(size=(rows, 8))).astype(np.float32), labels
    columns = np.hstack(
        [
            3 * first[:, None] + random.integers(6, size=(rows, 3)),
            random.integers(3000, size=(rows, 8)),
        ]
    )
    places = np.arange(rows).repeat(11), columns.ravel()
    return csr_array((np.ones(columns.size, np.float32), places), (rows, 3000)), labels


def fit(values, labels, rules=None, **more):
    examples = Examples.checked(values, labels, **more)
    predictor, unseen = fit_shortlist(examples, 0, SILENT)
    return Model.build(predictor, examples, None, rules, 0, unseen[:1] if len(labels) < 99 else ())


@cache
def fitted(kind):
    values, labels = topics(kind)
    return fit(values[:2000], labels[:2000])


@pytest.mark.parametrize("kind", ["sparse", "dense"])
def test_it_learns_whole_sets_and_knows_how_often_it_is_right(kind):
    values, labels = topics(kind)
    answers = fitted(kind).answer(values[2000:])
    right = (answers.sets == labels[2000:]).all(axis=1).mean()
    assert right > 0.8
    assert np.exp(answers.log_probability).mean() == pytest.approx(right, abs=0.1)
    assert answers.exact.all()
    assert not answers.probability_estimated.any()
    assert dependencies(fitted(kind).predictor)[0, 1] > 0


def test_unknown_labels_are_not_taken_for_absent_ones():
    values, labels = topics("dense")
    partial = np.where(np.random.default_rng(0).random(labels.shape) < 0.3, np.nan, labels)[:2000]
    masked, as_off = (
        fit(values[:2000], given)
        .answer(values[2000:], Query(marginals=True))
        .marginals[labels[2000:]]
        .mean()
        for given in (partial, partial == 1)
    )
    assert masked > as_off + 0.1


def test_heavier_rows_win_a_conflict():
    values = np.repeat(np.eye(40, dtype=np.float32), 10, axis=0)
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    second = np.arange(400) % 2
    labels = np.eye(80, dtype=bool)[2 * (np.arange(400) // 10) + second]
    for heavy in (0, 1):
        model = fit(values, labels, weights=np.where(second == heavy, 9, 1))
        assert model.answer(values[::10]).sets[:, heavy::2].sum() >= 36


@pytest.mark.parametrize("ruled", [False, True])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_query_is_answered_alike_in_any_batch(objective, ruled):
    rules = Rules(N_LABELS, implies=tuple((n, n + 1) for n in range(0, N_LABELS, 2)), max_labels=4)
    model, rows = (
        replace(fitted("sparse"), rules=rules if ruled else None),
        topics("sparse")[0][2000:2003],
    )
    known = np.zeros((3, N_LABELS), np.int8)
    known[0, 6], known[1, :50] = 1, -1
    query = Query(objective=objective, top_k=3, marginals=True, top_labels=5)

    together = model.answer(rows, replace(query, known=known))

    for row in range(3):
        alone = model.answer(rows[[row]], replace(query, known=known[[row]]))
        assert_same_answers(together[row : row + 1], alone)
    assert together.sets[0, 6]
    assert not together.sets[1, :50].any()
    assert rules.allows(together.sets).all() or not ruled
    assert (together.marginals_estimated == ruled).all()


def test_an_explanation_names_a_term_of_the_label():
    (values, labels), model = topics("sparse"), fitted("sparse")
    (explanation,) = explain(model, values[[2000]], labels[[2000]])
    reason = explanation.reasons[0]
    features = [t.variable.number for t in reason.in_favour if t.variable.kind == "feature"]
    assert 0 <= features[0] - 3 * reason.label < 6


@pytest.mark.parametrize("kind", ["sparse", "dense"])
def test_a_stored_model_answers_as_before_and_a_damaged_one_does_no_harm(kind):
    model, rows, query = fitted(kind), topics(kind)[0][2000:2003], Query(marginals=True)
    document, arrays = model.to_state()
    reloaded = Model.from_state(State(document, arrays), model.n_features, N_LABELS)
    assert_same_answers(reloaded.answer(rows, query), model.answer(rows, query), atol=0)
    for name in [name for name in arrays if "predictor" in name and arrays[name].size]:
        changed = [arrays[name].copy(), arrays[name].copy(), arrays[name][:-1]]
        changed[0].flat[-1], changed[1].flat[0] = 10**6, -7
        for array in changed:
            try:
                damaged = Model.from_state(
                    State(document, arrays | {name: array}), model.n_features, N_LABELS
                )
            except CorruptModelError:
                continue
            assert not np.isnan(damaged.answer(rows, query).marginals).any(), name


@pytest.mark.parametrize("rows", [1, 2, 3, 30])
@pytest.mark.parametrize("values", [generated(30)[0], np.zeros((30, 50))], ids=["plain", "empty"])
@pytest.mark.parametrize(
    "labels", [generated(30, labels=300)[1], np.zeros((30, 1))], ids=["full", "none"]
)
def test_awkward_data_gives_finite_probabilities(values, labels, rows):
    model = fit(values[:rows], labels[:rows])
    model = Model.from_state(model.to_state(), model.n_features, model.n_labels)
    assert np.isfinite(model.answer(values[:2], Query(top_k=2)).log_probability).all()


def test_auto_turns_to_a_shortlist_for_many_labels():
    values, labels = topics("sparse", 600)
    labels = np.pad(labels, ((0, 0), (0, 2000)))
    auto = ALGORITHMS["auto"]().fit(values[:500], labels[:500])
    assert "shortlist" in auto.model_.predictor.describe()
    assert auto.score(values[500:], labels[500:]) > 0.3


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - {"auto"}))
def test_other_algorithms_refuse_too_many_labels_and_name_auto(name):
    with pytest.raises(CoreError, match=r"at most 2,000 labels.*auto"):
        ALGORITHMS[name]().fit(np.eye(3), np.eye(3, 2001))
