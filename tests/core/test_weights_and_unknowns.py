import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from core.algorithms.chains.imputation import draw_unknown, impute_by_chain
from core.examples import Examples
from tests.core.support import (
    VARIANTS,
    all_sets,
    distribution,
    generated,
    generated_text,
    index_of,
    make,
    scores_of,
)

PLAIN = [name for name, (algorithm, _) in VARIANTS.items() if algorithm != "auto"]


def hidden(labels, share, seed=0):
    return np.where(np.random.default_rng(seed).random(labels.shape) < share, np.nan, labels)


def table(rows):
    values, labels = generated(rows)
    values[:, 0] = np.digitize(values[:, 0], [-1, 0, 1])
    values[::9, 1] = np.nan
    return values, labels, [0]


def counts(rows):
    return *generated_text(rows), []


@pytest.mark.parametrize("generate", [table, counts])
@pytest.mark.parametrize("variant", sorted(set(PLAIN) - {"m2cc-held-out"}))
def test_a_weight_counts_as_so_many_copies_of_its_row(variant, generate):
    values, labels, categorical = generate(150)
    weights = np.random.default_rng(0).integers(4, size=150)
    copies = np.arange(150).repeat(weights)
    # A mixture starts from a random share for each row, which copies would not have in common.
    estimator = make(variant, **{"components": 1} if variant == "tree_mixture" else {})

    weighted = estimator.fit(values, labels, categorical=categorical, sample_weight=weights)
    weighted = weighted.predict_proba(values[:20])
    repeated = estimator.fit(values[copies], labels[copies], categorical=categorical)
    repeated = repeated.predict_proba(values[:20])
    unweighted = estimator.fit(values, labels, categorical=categorical).predict_proba(values[:20])

    np.testing.assert_allclose(weighted, repeated, atol=0.011 if variant == "cdn" else 1e-4)
    assert np.abs(weighted - unweighted).max() > 0.03


@pytest.mark.parametrize("scale", [1e-12, 1e300])
@pytest.mark.parametrize("variant", PLAIN)
def test_extreme_weights_give_a_valid_model(variant, scale):
    values, labels = generated(60)
    weights = scale * np.random.default_rng(0).lognormal(sigma=4, size=60)
    model = make(variant).fit(values, labels, sample_weight=weights).model_
    model = type(model).from_state(model.to_state(), 6, 4)
    assert np.isfinite(model.answer(values).log_probability).all()


def test_binary_relevance_learns_each_label_from_its_known_cells():
    values, labels = generated(300)
    partial = hidden(labels, 0.5)
    ours = make("br").fit(values, partial)
    mapped = ours.model_.predictor.links.features.transform(values)
    (part,) = ours.model_.posteriors(values)
    for column, marginals in zip(partial.T, part.posterior.marginals().T, strict=True):
        known = ~np.isnan(column)
        theirs = LogisticRegression(C=2, tol=1e-9).fit(mapped[known], column[known])
        np.testing.assert_allclose(marginals, theirs.predict_proba(mapped)[:, 1], atol=0.01)


@pytest.mark.parametrize("base", ["naive_bayes", "tan"])
def test_a_counting_link_leaves_out_the_rows_where_its_label_is_unknown(base):
    values, labels = generated(300)
    values, partial = values > 1, hidden(labels, 0.5)
    together = make("br", base=base).fit(values, partial).model_.predictor.log_odds(values)
    for column, log_odds in zip(partial.T, together.T, strict=True):
        known = ~np.isnan(column)
        alone = make("br", base=base).fit(values[known], column[known, None]).model_.predictor
        np.testing.assert_allclose(log_odds, alone.log_odds(values)[:, 0], atol=1e-4)


@pytest.mark.parametrize("variant", ["pcc", "rcnet-deep", "cnet-labels", "tree_mixture"])
@pytest.mark.parametrize(("n_labels", "share"), [(5, 0.5), (12, 0.95)])
def test_unknown_labels_are_drawn_as_enumeration_says(variant, n_labels, share):
    values, labels = generated(200, labels=n_labels)
    model, random = make(variant).fit(values, labels).model_, np.random.default_rng(0)
    for row in range(2):
        known = (np.where(labels[row], 1, -1) * (random.random(n_labels) > share)).astype(np.int8)
        (chances,) = distribution(scores_of(model, values[[row]]), known[None])
        ((_, posterior),) = model.predictor.posteriors(values[[row] * 60])

        drawn = np.vstack(
            [draw_unknown(posterior, np.tile(known, (60, 1)), random) for _ in range(12)]
        )

        assert (chances[index_of(drawn)] > 0).all()
        np.testing.assert_allclose(drawn.mean(axis=0), chances @ all_sets(n_labels), atol=0.07)


def test_imputing_keeps_the_known_cells_and_recovers_the_ties_between_labels():
    random = np.random.default_rng(0)
    labels = (random.random((2000, 1)) < 0.3) ^ (random.random((2000, 3)) < 0.05)
    examples = Examples.checked(random.normal(size=(2000, 2)), hidden(labels, 0.6))

    filled = impute_by_chain(examples, seed=0).labels

    np.testing.assert_array_equal(filled[examples.known], labels[examples.known])
    np.testing.assert_allclose(filled.mean(axis=0), labels.mean(axis=0), atol=0.04)
    np.testing.assert_allclose(np.corrcoef(filled.T), np.corrcoef(labels.T), atol=0.1)


@pytest.mark.parametrize("variant", PLAIN)
def test_half_the_labels_give_nearly_the_model_that_all_do(variant):
    values, labels = generated(700, noise=1.2)
    partial = hidden(labels[:600], 0.5)
    whole, half, as_off = (
        make(variant).fit(values[:600], given).predict_proba(values[600:])
        for given in (labels[:600], partial, partial == 1)
    )
    assert abs(half.mean() - whole.mean()) < 0.04 < abs(as_off.mean() - whole.mean())
    assert np.abs(half - whole).mean() < 0.7 * np.abs(as_off - whole).mean()


@pytest.mark.parametrize("variant", PLAIN)
def test_a_label_or_a_row_may_be_wholly_unknown(variant):
    values, labels = generated(40)
    partial = hidden(labels, 0.3)
    partial[0] = partial[:, 1] = np.nan
    marginals = make(variant).fit(values, partial).predict_proba(values)
    assert ((marginals >= 0) & (marginals <= 1)).all()
