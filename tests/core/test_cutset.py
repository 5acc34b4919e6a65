import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import logsumexp
from sklearn.metrics import mutual_info_score

from core.algorithms.counts import Counts, cooccurrences, spanning_trees
from core.examples import Examples
from core.features.binarizer import Binarizer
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
