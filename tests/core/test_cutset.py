import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import logsumexp
from sklearn.metrics import mutual_info_score

from core.algorithms.counts import Counts, cooccurrences, spanning_trees
from core.examples import Examples
from core.features.binarizer import WIDE, Binarizer
from core.posterior.forest import ROOT
from tests.core.support import all_sets, generated, make, scores_of

GENERATIVE = ["rcnet", "rcnet-deep", "cnet", "cnet-labels", "chow_liu", "tree_mixture"]


def binary(rows=400):
    values, labels = generated(rows, features=5, labels=3, seed=4)
    return (values > 0.3).astype(np.float32), labels


@pytest.mark.parametrize("variant", GENERATIVE)
def test_the_joint_sums_to_one(variant):
    model = make(variant).fit(*binary()).model_
    assert logsumexp(scores_of(model, all_sets(5).astype(np.float32))) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("variant", GENERATIVE)
def test_missing_features_are_summed_out(variant):
    model, rows = make(variant).fit(*binary()).model_, all_sets(5).astype(np.float32)
    joint = scores_of(model, rows)
    for row, missing in zip(rows[::-1], all_sets(5), strict=True):
        agrees = (rows == row)[:, ~missing].all(axis=1)
        partial = np.where(missing, np.nan, row)[None].astype(np.float32)
        np.testing.assert_allclose(scores_of(model, partial)[0], logsumexp(joint[agrees], axis=0))


def test_log_joint_is_the_score_of_the_answer():
    values, labels = binary()
    model = make("rcnet").fit(values, labels).model_
    np.testing.assert_allclose(model.answer(values).log_joint, scores_of(model, values).max(axis=1))


def test_a_restricted_network_splits_on_features_and_hangs_them_on_labels():
    branches = make("rcnet-deep").fit(*binary()).model_.predictor.branches
    assert len(branches) > 2
    assert sum(branch.share for branch in branches) == pytest.approx(1)
    for branch in branches:
        assert (branch.variables >= 3).all()
        assert (branch.leaf.parent < 3).all()


def test_a_network_may_split_on_a_label():
    random = np.random.default_rng(0)
    switch, bits = random.random((500, 1)) < 0.5, random.random((500, 3)) < 0.5
    values = np.hstack([bits, bits ^ switch])
    branches = make("cnet-labels").fit(values, switch).model_.predictor.branches
    assert {branch.variables[0] for branch in branches} == {0}


def test_a_split_is_found_among_many_features():
    random = np.random.default_rng(0)
    values = random.random((600, 400)) < 0.5
    label = random.random((600, 1)) < 0.5
    values[:, :8] = label ^ values[:, [300]] ^ (random.random((600, 8)) < 0.1)
    branches = make("rcnet").fit(values, np.hstack([label, ~label])).model_.predictor.branches
    assert branches[0].variables[0] == 2 + 300


def test_more_rounds_of_em_fit_better():
    values, labels = binary()
    models = [make("tree_mixture", iterations=n).fit(values, labels).model_ for n in (1, 30)]
    index = labels @ [4, 2, 1]
    first, later = (scores_of(m, values)[np.arange(len(values)), index].mean() for m in models)
    assert later > first + 0.01


def test_mutual_information_matches_scikit_learn():
    values = binary()[0] > 0
    information = Counts.of(values, 2).plus_even(1e-9).mutual_information() / len(values)
    assert information[1, 4] == pytest.approx(mutual_info_score(values[:, 1], values[:, 4]))


def test_sparse_counting_matches_dense():
    values = np.random.default_rng(0).random((2000, 300)) < 0.01
    weights = np.linspace(0, 1, 2000)
    np.testing.assert_array_equal(cooccurrences(values, values), values.T @ values.astype(float))
    np.testing.assert_allclose(cooccurrences(values, values, weights), values.T * weights @ values)


def test_spanning_trees_are_maximal_and_keep_edges_of_no_weight():
    weights = np.random.default_rng(0).random((9, 9))
    weights = weights + weights.T
    trees = spanning_trees(np.stack([weights, 0 * weights]), np.zeros((2, 9), bool))
    best = -minimum_spanning_tree(-np.triu(weights, 1)).sum()
    assert weights[np.arange(1, 9), trees[0, 1:]].sum() == pytest.approx(best)
    assert ((trees == ROOT).sum(axis=1) == 1).all()


def test_cuts_maximise_laim():
    values, labels = generated(60)
    values = values.round(1)
    values[::7, 2] = np.nan

    def laim(column, cut):
        sides = [labels[side].sum(axis=0) for side in (column <= cut, column > cut)]
        return sum(s.max() ** 2 / s.sum() for s in sides) if all(s.any() for s in sides) else 0

    for column, cut in zip(values.T, Binarizer.fit(Examples(values, labels)).cuts, strict=True):
        distinct = np.unique(column[~np.isnan(column)])
        midpoints = (distinct[1:] + distinct[:-1]) / 2
        assert cut == pytest.approx(max(midpoints, key=lambda midpoint: laim(column, midpoint)))


def wide_and_sparse(rows=400, features=50_000):
    random = np.random.default_rng(0)
    labels = random.random((rows, 3)) < 0.4
    columns = np.hstack([np.arange(3) + 3 * labels, random.integers(6, features, (rows, 12))])
    cells = random.choice([-2, 1, 3], columns.shape).astype(np.float32)
    cells[:, :3] = 1
    places = np.arange(rows).repeat(15), columns.ravel()
    return csr_array((cells.ravel(), places), (rows, features)), labels


def test_wide_sparse_rows_take_memory_in_proportion_to_their_values():
    values, labels = wide_and_sparse(features=1_000_000)
    tracemalloc.start()
    predicted = make("rcnet").fit(values[:300], labels[:300]).predict(values[300:])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (predicted == labels[300:]).mean() > 0.95
    assert peak < 300 * 1_000_000 / 3


def test_sparse_bits_are_the_dense_ones():
    values, labels = wide_and_sparse(features=3000)
    values = values.toarray()
    values[:, 10:14] = np.random.default_rng(0).normal([5, -5, 0, 0], size=(400, 4)).round()
    values[::7, 9:12] = np.nan
    binarizer = Binarizer.fit(Examples(csr_array(values), labels))
    bits = binarizer.bits(values)
    np.testing.assert_array_equal(binarizer.sparse_bits(csr_array(values)).toarray(), bits)
    assert bits.any(axis=0).mean() > 0.99
    assert bits.mean(axis=0).max() <= 0.5


def test_a_wide_network_scores_sparse_rows_as_its_leaves_do_and_sums_out_gaps():
    values, labels = wide_and_sparse()
    model = make("rcnet-deep").fit(values, labels).model_
    network, rows = model.predictor, values[:6].toarray()
    assert network.binarizer.width > WIDE
    assert len(network.branches) > 1
    for scores, bits in zip(scores_of(model, rows), network.binarizer.bits(rows), strict=True):
        variables = np.hstack([all_sets(3), np.tile(bits, (8, 1))])
        (leaf,) = [
            b.leaf for b in network.branches if (variables[0, b.variables] == b.values).all()
        ]
        np.testing.assert_allclose(scores, leaf.log_probability(variables))
    rows[1:3], rows[:3, 0] = rows[0], [np.nan, 0, 1]
    gap, off, on = scores_of(model, rows[:3])
    np.testing.assert_allclose(gap, np.logaddexp(off, on))
