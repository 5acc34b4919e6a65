"""Answers under rules: against enumeration where that is possible, and valid beyond."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from core import Query
from core.algorithms.shortlist.predictor import fit_shortlist
from core.errors import CorruptModelError, ImpossibleQueryError
from core.examples import Examples
from core.monitor import SILENT
from core.query.answering import answer
from core.query.conditional import Conditional
from core.query.ruled import RuledPosterior
from core.query.rules import Rules
from core.query.suggestions import suggest_rules
from core.query.types import OBJECTIVES, Answers
from core.state import flatten, restore
from tests.core.support import (
    CLOSED_FORM,
    all_sets,
    assert_same_answers,
    distribution,
    gains,
    generated,
    index_of,
    make,
    scores_of,
)
from tests.core.test_queries import fitted, rows_for

# One of each kind of posterior: chain, paired chain, tree, hidden tree, and their mixtures.
KINDS = ["pcc", "pcc-tan", "bcc", "cnet-labels", "rcnet-deep", "ecc-exact", "auto"]


def random_rules(labels, seed):
    random = np.random.default_rng(seed)
    pairs = random.integers(labels, size=(random.integers(labels // 2 + 1), 2))
    groups = [random.permutation(labels)[: random.integers(2, 5)] for _ in range(seed % 3)]
    least = int(random.choice([0, 0, 1, 2, 3]))
    return Rules(
        labels,
        implies=tuple(map(tuple, pairs.tolist())),
        exclusive=tuple(tuple(group.tolist()) for group in groups),
        min_labels=least,
        max_labels=None if random.random() < 0.5 else least + int(random.integers(1, 5)),
    )


def obeys(rules, sets):
    sizes = sets.sum(axis=-1)
    allowed = (sizes >= rules.min_labels) & (sizes <= (rules.max_labels or rules.n_labels))
    for child, parent in rules.implies:
        allowed &= sets[..., parent] | ~sets[..., child]
    for group in rules.exclusive:
        allowed &= sets[..., list(group)].sum(axis=-1) <= 1
    return allowed


def agreeing(sets, known):
    """Rows by sets."""
    return ~(np.where(sets, 1, -1) * known[:, None] < 0).any(axis=-1)


def known_from(sets, rows, share, seed):
    """Parts of some of these sets, so that the rules can be met."""
    random = np.random.default_rng(seed)
    signs = np.where(random.choice(sets, rows), 1, -1)
    return (signs * (random.random(signs.shape) < share)).astype(np.int8)


def ask(model, values, rules, query):
    parts = []
    for rows, posterior in model.predictor.posteriors(values):
        known = None if query.known is None else query.known[rows]
        conditional = Conditional(posterior, known, query.allow_empty, 0, query.top_k, rules)
        parts.append((rows, answer(conditional, query, model.predictor.generative)))
    return Answers.gather(parts)


def truth_of(model, values, rules, known, allow_empty):
    allowed = obeys(rules, all_sets(rules.n_labels))
    return distribution(np.where(allowed, scores_of(model, values), -np.inf), known, allow_empty)


def assert_valid(answers, rules, known):
    assert obeys(rules, answers.sets).all()
    assert known is None or (np.where(answers.sets, 1, -1) * known >= 0).all()
    if answers.alternatives is not None:
        real = answers.alternative_log_probabilities > -np.inf
        assert obeys(rules, answers.alternatives[real]).all()
        assert known is None or agreeing(answers.alternatives, known)[real].all()


@pytest.mark.parametrize("variant", CLOSED_FORM)
@settings(max_examples=20)
@given(
    labels=st.sampled_from([3, 6, 10]),
    seed=st.integers(0, 10_000),
    objective=st.sampled_from(OBJECTIVES),
    top_k=st.sampled_from([1, 4, 70]),
    allow_empty=st.booleans(),
    knowing=st.sampled_from([0, 0.3]),
)
def test_answers_agree_with_enumeration(
    variant, labels, seed, objective, top_k, allow_empty, knowing
):
    model, rules, sets = fitted(variant, labels), random_rules(labels, seed), all_sets(labels)
    values, allowed = rows_for(labels, seed, missing=0.3 * (seed % 2)), obeys(rules, sets)
    assume(allowed[1:].any())
    known = known_from(sets[1:][allowed[1:]], len(values), knowing, seed) if knowing else None
    query = Query(
        objective=objective, top_k=top_k, marginals=True, allow_empty=allow_empty, known=known
    )

    answers = ask(model, values, rules, query)

    assert_valid(answers, rules, known)
    truth = truth_of(model, values, rules, known, allow_empty)
    rows, chosen = np.arange(len(values)), index_of(answers.sets)
    assert not answers.probability_estimated.any()
    assert not answers.marginals_estimated.any()
    np.testing.assert_allclose(np.exp(answers.log_probability), truth[rows, chosen], atol=1e-7)
    np.testing.assert_allclose(answers.marginals, truth @ sets, atol=1e-7)
    assert answers.exact.all() or (rules.is_simple and objective == "exact_match")
    expected = np.where(allowed, truth @ gains(objective, labels).T, -1)
    assert (expected.max(axis=1) - expected[rows, chosen])[answers.exact].max(initial=0) < 1e-9
    if answers.log_joint is not None:
        np.testing.assert_allclose(answers.log_joint, scores_of(model, values)[rows, chosen])
    if top_k > 1:
        truth[rows, chosen] = 0
        others = -np.sort(-np.pad(truth, ((0, 0), (0, top_k))), axis=1)[:, : top_k - 1]
        np.testing.assert_allclose(np.exp(answers.alternative_log_probabilities), others, atol=1e-7)


@pytest.mark.parametrize("variant", KINDS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10_000), knowing=st.sampled_from([0, 0.2]))
def test_guided_search_and_sampling_agree_with_enumeration(variant, seed, knowing):
    """At this size a model would list the allowed sets, so the posterior is asked directly."""
    model, rules, sets = fitted(variant, 10), random_rules(10, seed), all_sets(10)
    values, allowed = rows_for(10, seed, missing=0.3, count=3), obeys(rules, sets)
    assume(allowed.any())
    known = known_from(sets[allowed], len(values), knowing, seed)

    for rows, posterior in model.predictor.posteriors(values):
        ruled = RuledPosterior(posterior.given(known[rows]), rules, known[rows])
        ranking, drawn = ruled.best(3), ruled.sample(8000, seed=0)

        scores = np.where(
            allowed & agreeing(sets, known[rows]), posterior.score(sets[None]), -np.inf
        )
        best = -np.sort(-scores)[:, :3]
        np.testing.assert_allclose(ranking.scores[:, 0], best[:, 0])
        np.testing.assert_allclose(ranking.scores[ranking.proven], best[ranking.proven])
        of_drawn = np.take_along_axis(scores, index_of(drawn.sets), axis=1)
        assert (of_drawn[drawn.scores > -np.inf] > -np.inf).all()
        masses = np.logaddexp.reduce(drawn.scores, axis=1)
        np.testing.assert_allclose(masses, np.logaddexp.reduce(scores, axis=1), atol=0.5)


@pytest.mark.parametrize("variant", KINDS)
@pytest.mark.parametrize(
    "rules",
    [
        Rules(13, implies=((0, 5), (9, 2)), exclusive=((1, 3, 4),)),
        Rules(13, min_labels=8),
        Rules(13, implies=((12, 0),), min_labels=2, max_labels=5),
    ],
    ids=["links", "many", "few"],
)
def test_beyond_enumeration_proofs_hold_and_estimates_are_near(variant, rules):
    model, values = fitted(variant, 13), rows_for(13, seed=1, missing=0.1, count=8)

    answers = ask(model, values, rules, Query(top_k=3, marginals=True, allow_empty=False))

    assert_valid(answers, rules, None)
    assert answers.probability_estimated.all()
    assert answers.marginals_estimated.all()
    truth = truth_of(model, values, rules, None, allow_empty=False)
    of_answer = truth[np.arange(len(values)), index_of(answers.sets)]
    assert answers.exact.any()
    np.testing.assert_allclose(of_answer[answers.exact], truth.max(axis=1)[answers.exact])
    np.testing.assert_allclose(np.exp(answers.log_probability), of_answer, atol=0.06)
    np.testing.assert_allclose(answers.marginals, truth @ all_sets(13), atol=0.08)


@pytest.mark.parametrize("variant", ["pcc", "cc", "rcnet", "cdn"])
@settings(max_examples=6)
@given(
    seed=st.integers(0, 10_000),
    objective=st.sampled_from([*OBJECTIVES, "thresholds"]),
    knowing=st.sampled_from([0, 0.1]),
)
def test_many_labels_obey_the_rules_alone_as_in_a_batch(variant, seed, objective, knowing):
    model, rules, values = fitted(variant, 24), random_rules(24, seed), rows_for(24, seed, count=3)
    witness = rules.without_empty().witnesses(np.zeros((1, 24), np.int8))
    known = known_from(witness, len(values), knowing, seed)
    thresholds = np.random.default_rng(seed).choice([0, 0.1, 0.5, 1], 24)
    how = {"thresholds": thresholds} if objective == "thresholds" else {"objective": objective}

    def answers(rows):
        query = Query(**how, top_k=2, marginals=True, allow_empty=False, known=known[rows])
        return ask(model, values[rows], rules, query)

    together = answers(slice(None))

    assert_valid(together, rules, known)
    assert_same_answers(together[1:2], answers(slice(1, 2)))


@cache
def deep_hierarchy():
    """A model that has never seen the hierarchy, so that hardly any of its samples obey it."""
    random = np.random.default_rng(0)
    values = random.normal(size=(60, 3)).astype(np.float32)
    model = make("br").fit(values, random.random((60, 200)) < 0.1).model_
    return model, values[:3], Rules(200, implies=tuple((n, (n - 1) // 2) for n in range(1, 200)))


def test_a_deep_hierarchy_is_sampled_where_rejection_would_leave_nothing():
    model, values, rules = deep_hierarchy()
    ((_, posterior),) = model.predictor.posteriors(values)
    assert not rules.allows(posterior.sample(300, seed=0).sets).any()

    answers = ask(model, values, rules, Query(objective="f1", marginals=True, allow_empty=True))

    # For independent labels, a subtree weighs 1 with its root off, and `on` with its root on.
    on = posterior.marginals() / (1 - posterior.marginals())
    for child in range(199, 0, -1):
        on[:, (child - 1) // 2] *= 1 + on[:, child]
    marginals = on / (1 + on)
    for child in range(1, 200):
        marginals[:, child] *= marginals[:, (child - 1) // 2]
    assert_valid(answers, rules, None)
    np.testing.assert_allclose(answers.marginals, marginals, atol=0.05)


def test_few_allowed_sets_of_many_labels_are_summed_exactly():
    rules = Rules(13, max_labels=2)
    model, values = fitted("pcc", 13), rows_for(13, seed=2)

    answers = ask(model, values, rules, Query(objective="f1", marginals=True, allow_empty=True))

    assert answers.exact.all()
    assert not answers.marginals_estimated.any()
    truth = truth_of(model, values, rules, None, allow_empty=True)
    np.testing.assert_allclose(answers.marginals, truth @ all_sets(13), atol=1e-9)


def test_a_label_that_reaches_its_threshold_brings_those_that_it_implies():
    model, values, rules = fitted("pcc", 3), rows_for(3, seed=0), Rules(3, implies=((0, 1),))
    query = Query(thresholds=np.array([0, 1, 1.0]), allow_empty=True)
    assert ask(model, values, rules, query).sets.tolist() == [[True, True, False]] * len(values)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_rules_that_bar_nothing_change_nothing(objective):
    model, values = fitted("pcc", 13), rows_for(13, seed=3)
    query = Query(objective=objective, top_k=3, marginals=True, allow_empty=False)
    assert_same_answers(ask(model, values, Rules(13), query), ask(model, values, None, query), 0)


@settings(max_examples=150)
@given(labels=st.sampled_from([2, 5, 8]), seed=st.integers(0, 10_000))
def test_a_witness_is_found_exactly_when_a_set_is_possible(labels, seed):
    rules, sets = random_rules(labels, seed), all_sets(labels)
    known = known_from(sets, 3, 0.3, seed)
    np.testing.assert_array_equal(rules.allows(sets), obeys(rules, sets))
    possible = (agreeing(sets, known) & obeys(rules, sets)).any(axis=1)

    if possible.all():
        witnesses = rules.witnesses(known)
        assert obeys(rules, witnesses).all()
        assert (np.where(witnesses, 1, -1) * known >= 0).all()
    else:
        with pytest.raises(ImpossibleQueryError) as refusal:
            rules.witnesses(known)
        assert refusal.value.row == possible.argmin()


def test_the_only_allowed_set_is_found_though_every_likely_label_blocks_it():
    """Any of the first 20 labels rules out the last 20, all of which are needed."""
    first, last = range(20), range(20, 40)
    groups = (tuple(first), *((*first, label) for label in last))
    rules, model = Rules(40, exclusive=groups, min_labels=20), fitted("pcc", 40)
    for objective in OBJECTIVES:
        query = Query(objective=objective, allow_empty=False)
        answers = ask(model, rows_for(40, seed=0, count=2), rules, query)
        assert (answers.sets == (np.arange(40) >= 20)).all()


@pytest.mark.parametrize("sparse", [False, True])
def test_training_rows_gain_their_implied_labels(sparse):
    labels = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]], bool)
    examples = Examples.checked(np.ones((3, 1)), csr_array(labels) if sparse else labels)
    completed = Rules(3, implies=((0, 1), (1, 2))).complete(examples)
    assert completed.labels.tolist() == [[1, 1, 1], [0, 1, 1], [0, 0, 0]]


def test_implications_settle_unknown_cells():
    labels = np.array([[1, np.nan], [np.nan, 0], [np.nan, 1]])
    completed = Rules(2, implies=((0, 1),)).complete(Examples.checked(np.ones((3, 1)), labels))
    assert completed.labels.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert completed.known.tolist() == [[1, 1], [1, 1], [0, 1]]


def test_suggestions_hold_in_every_row_and_leave_out_chance():
    random = np.random.default_rng(0)
    kind, free = random.integers(3, size=300), random.random((300, 2)) < [0.5, 0.004]
    child = (kind == 0) & (random.random(300) < 0.6)
    grandchild = child & (random.random(300) < 0.6)
    labels = np.column_stack([kind == 0, kind == 1, kind == 2, child, grandchild, free])

    rules = suggest_rules(labels)

    assert rules.allows(labels).all()
    assert sorted(rules.implies) == [(3, 0), (4, 3)]
    assert rules.exclusive == ((0, 1, 2),)
    assert rules.min_labels == 1


def test_stored_rules_are_checked():
    rules = Rules(3, implies=((0, 1),), exclusive=((1, 2),), min_labels=1, max_labels=2)
    assert restore(Rules, flatten(rules), 1, 3) == rules
    with pytest.raises(CorruptModelError):
        restore(Rules, flatten(Rules(3, implies=((0, 3),))), 1, 3)


@pytest.mark.parametrize("shortlisted", [False, True])
@pytest.mark.parametrize("allow_empty", [False, True])
def test_a_few_rules_among_many_labels_are_obeyed_exactly(shortlisted, allow_empty):
    values, labels = generated(150, labels=13, noise=2)
    rules = Rules(13, implies=((11, 3), (3, 7)), exclusive=((0, 12),))
    examples = Examples.checked(values, labels)
    model = make("auto", effort="balanced").fit_examples(examples, rules)
    if shortlisted:
        model = replace(model, predictor=fit_shortlist(examples, 0, SILENT).predictor)

    answers = ask(model, values[:8], rules, Query(allow_empty=allow_empty))

    assert not answers.probability_estimated.any()
    truth = truth_of(model, values[:8], rules, None, allow_empty)
    expected = truth[np.arange(8), index_of(answers.sets)]
    np.testing.assert_allclose(np.exp(answers.log_probability), expected, atol=1e-9)
