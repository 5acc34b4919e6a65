from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp

from core.algorithms.cutset.network import or_tree_of
from core.algorithms.cutset.or_tree import branches_under, label_rates
from core.explanation import MOST_FEATURES, MOST_TERMS, Variable, dependencies, explain
from tests.core.support import (
    CLOSED_FORM,
    VARIANTS,
    all_sets,
    generated,
    generated_text,
    index_of,
    make,
    scores_of,
)

MIXTURES = {"auto", "auto-balanced", "ecc", "ecc-exact", "ecc-tan", "tree_mixture"}
CATEGORICAL = 0


def table():
    values, labels = generated(rows=300, features=14)
    values[:, CATEGORICAL] = np.digitize(values[:, CATEGORICAL], [-1, 0, 1])
    return values, labels


VALUES, LABELS = table()
ROWS, SETS = VALUES[:12], LABELS[:12]


@cache
def fitted(variant):
    return make(variant).fit(VALUES, LABELS, categorical=[CATEGORICAL]).model_


def with_gaps(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.2, np.nan, values)


def log_odds_of(model, row, answer, label):
    (scores,) = scores_of(model, row[None])
    return scores[index_of(answer)] - scores[index_of(answer & (np.arange(len(answer)) != label))]


def reasons(model, values, sets):
    explanations = explain(model, values, sets)
    for row, answer, explanation in zip(values, sets, explanations, strict=True):
        assert [reason.label for reason in explanation.reasons] == np.flatnonzero(answer).tolist()
        for reason in explanation.reasons:
            yield row, answer, reason


def terms(reason):
    return [*reason.in_favour, *reason.against]


def total(reason):
    return reason.baseline + sum(term.weight for term in terms(reason)) + reason.remainder


@pytest.mark.parametrize("rows", [ROWS, with_gaps(ROWS)], ids=["complete", "gaps"])
@pytest.mark.parametrize("variant", CLOSED_FORM)
def test_the_log_odds_is_the_posterior_s_and_additive_terms_sum_to_it(variant, rows):
    model = fitted(variant)
    for row, answer, reason in reasons(model, rows, SETS):
        expected = log_odds_of(model, row, answer, reason.label)
        assert reason.log_odds == pytest.approx(expected, abs=1e-8)
        if reason.baseline is not None:
            assert total(reason) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("base", ["logistic", "tan"])
def test_a_dependency_network_s_terms_sum_to_the_log_odds_that_its_sampler_uses(base):
    model = make("cdn", base=base).fit(VALUES, LABELS).model_
    for row, answer, reason in reasons(model, ROWS, SETS):
        ((_, gibbs),) = model.predictor.posteriors(row[None])
        expected = (gibbs.logits[:, 0] + gibbs.coupling @ answer)[reason.label]
        assert total(reason) == pytest.approx(expected) == reason.log_odds


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"cnet-labels"}))
def test_only_mixtures_withhold_on_complete_rows(variant):
    methods = {e.method for e in explain(fitted(variant), ROWS, SETS)}
    assert methods == {"withheld" if variant in MIXTURES else "additive"}


@pytest.mark.parametrize("variant", [*sorted(MIXTURES), "rcnet-deep", "cnet", "cnet-labels"])
def test_withheld_terms_are_the_largest_changes_that_withholding_makes(variant):
    model, rows = fitted(variant), with_gaps(ROWS[:4])
    rows[:, -1] = np.nan
    for row, answer, reason in reasons(model, rows, SETS[:4]):
        changes = {}
        for feature in range(len(row)):
            blinded = np.where(np.arange(len(row)) == feature, np.nan, row)
            changes[Variable("feature", feature)] = log_odds_of(
                model, blinded, answer, reason.label
            )
        for other in set(np.flatnonzero(answer)) - {reason.label}:
            fewer = answer & (np.arange(len(answer)) != other)
            changes[Variable("label", other)] = log_odds_of(model, row, fewer, reason.label)
        falls = {variable: reason.log_odds - after for variable, after in changes.items()}

        for sign, listed in ((1, reason.in_favour), (-1, reason.against)):
            largest = sorted((sign * f for f in falls.values() if sign * f > 1e-9), reverse=True)
            assert [sign * term.weight for term in listed] == pytest.approx(largest[:MOST_TERMS])
        assert all(term.weight == pytest.approx(falls[term.variable]) for term in terms(reason))
        assert reason.baseline is reason.remainder is None


@pytest.mark.parametrize("variant", ["br", "br-nb", "rcnet"])
def test_an_additive_term_belongs_to_the_feature_that_it_names(variant):
    """In these models a missing feature has no term, so withholding one must take its term away."""
    model = fitted(variant)
    tree = or_tree_of(model.predictor)
    for row, answer, reason in reasons(model, ROWS, SETS):
        on_path = [step.split.variable for step in tree.path(row[None], answer)] if tree else []
        for variable, weight in terms(reason):
            if variable.kind == "feature" and variable not in on_path:
                blinded = np.where(np.arange(len(row)) == variable.number, np.nan, row)
                after = log_odds_of(model, blinded, answer, reason.label)
                assert weight == pytest.approx(reason.log_odds - after)


@pytest.mark.parametrize("variant", ["pcc", "pcc-tan", "rcnet", "ecc", "auto"])
def test_sparse_text_is_explained_like_its_dense_copy(variant):
    values, labels = generated_text()
    values[:, 0] = np.arange(1, len(values) + 1)  # a measure among the terms
    model = make(variant).fit(csr_array(values), labels).model_
    sparse = explain(model, csr_array(values[:8]), labels[:8])
    from_sparse = [reason for explanation in sparse for reason in explanation.reasons]
    from_dense = list(reasons(model, values[:8], labels[:8]))
    for left, (row, answer, right) in zip(from_sparse, from_dense, strict=True):
        assert dict(terms(left)) == pytest.approx(dict(terms(right)))
        assert left.log_odds == pytest.approx(log_odds_of(model, row, answer, left.label))


def test_of_a_wide_row_only_the_most_unusual_features_are_withheld(monkeypatch):
    values, labels = generated(features=3 * MOST_FEATURES)
    model = make("ecc").fit(values, labels).model_
    predictor = model.predictor
    row = values.mean(axis=0, keepdims=True) + 0.01
    row[0, -1] += 3 * values[:, -1].std()
    scored, posteriors = [], type(predictor).posteriors
    monkeypatch.setattr(
        type(predictor),
        "posteriors",
        lambda *call: scored.append(len(call[1])) or posteriors(*call),
    )

    (explanation,) = explain(model, row, np.eye(1, 4, dtype=bool))

    assert sum(scored) == 1 + MOST_FEATURES
    heaviest = max(terms(explanation.reasons[0]), key=lambda term: abs(term.weight))
    assert heaviest.variable == Variable("feature", 3 * MOST_FEATURES - 1)


def forked():
    """Rows whose category, then whose size, decides how two labels follow the other features."""
    random = np.random.default_rng(0)
    kind, size = random.integers(3, size=2000), random.integers(4, size=2000) > 0
    labels = random.random((2000, 2)) < 0.5
    flipped = np.column_stack([kind == 1, size]).repeat(3, axis=1)
    echoes = labels.repeat(3, axis=1) ^ flipped ^ (random.random((2000, 6)) < 0.1)
    return np.column_stack([kind, 10 + 5 * size, echoes]).astype(np.float32), labels


@pytest.mark.parametrize("variant", ["rcnet-deep", "cnet-labels"])
def test_a_path_is_true_of_its_row_and_ends_at_a_leaf_or_a_gap(variant):
    values, labels = forked()
    model = make(variant).fit(values, labels, categorical=[0]).model_
    network = model.predictor
    rows, depths = with_gaps(values[:60]), {len(branch.variables) for branch in network.branches}
    seen = set()
    for row, answer, explanation in zip(
        rows, labels, explain(model, rows, labels[:60]), strict=False
    ):
        for ((kind, number, _), cut, category), holds in explanation.path:
            if kind == "label":
                form, expected = "label", answer[number]
            elif np.isnan(row[number]):
                form, expected = "gap", None
            elif cut is None:
                form, expected = "category", row[number] == category
            else:
                form, expected = "cut", row[number] > cut
            assert holds == expected
            seen.add(form)
        *earlier, last = explanation.path
        assert all(step.holds is not None for step in earlier)
        assert last.holds is None or len(explanation.path) in depths
    assert seen >= {"gap", "cut", "label" if variant == "cnet-labels" else "category"}


@pytest.mark.parametrize("variant", ["rcnet-deep", "cnet-labels"])
def test_the_leaves_label_rates_average_to_the_network_s_marginals(variant):
    model = fitted(variant)
    branches = branches_under(or_tree_of(model.predictor).root)
    (scores,) = scores_of(model, np.full((1, VALUES.shape[1]), np.nan, np.float32))
    marginals = np.exp(scores - logsumexp(scores)) @ all_sets(4)
    assert sum(b.share * label_rates(b, 4) for b in branches) == pytest.approx(marginals, abs=1e-6)


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"br", "br-nb", "cnet-labels"}))
def test_dependencies_find_the_pairs_that_the_features_do_not_account_for(variant):
    random = np.random.default_rng(0)
    causes = random.random((400, 2)) < [0.3, 0.6]
    labels = causes[:, [0, 1, 0, 1]] ^ [False, False, False, True] ^ (random.random((400, 4)) < 0.1)
    extra = {"components": 1} if variant == "tree_mixture" else {}
    model = make(variant, **extra).fit(random.normal(size=(400, 2)), labels).model_

    strengths = dependencies(model.predictor).toarray()

    np.testing.assert_array_equal(strengths, strengths.T)
    assert strengths[0, 2] == strengths.max() > 1
    assert strengths[1, 3] == strengths.min() < -1


def test_independent_labels_have_no_dependencies():
    assert not dependencies(fitted("br").predictor).count_nonzero()
