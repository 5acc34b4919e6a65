from itertools import product

import numpy as np
import pytest

from core.algorithms.auto.experts import boosting
from core.algorithms.auto.experts.base import Batch
from core.algorithms.auto.experts.boosting import Boosting, Sample, Trees, grow
from core.examples import Examples
from core.features.binning import BINS, Binning
from core.state import flatten, restore
from tests.core.support import problem_of


def boosted(values, labels, categorical=()):
    return Boosting(problem_of(values, labels, categorical)).train(n_trees=200)


def logits(expert, values):
    return expert.predict(Batch(np.asarray(values, np.float32), None)).logits


def binning_of(column, categorical=()):
    examples = Examples.checked(np.c_[column], np.ones((len(column), 1)), categorical)
    return Binning.fit(examples, np.arange(1))


def test_bins_keep_the_order_and_share_out_even_a_skewed_column():
    column = np.sort(np.random.default_rng(0).lognormal(0, 5, 6200)).astype(np.float32)
    (bins,) = binning_of(column).bins(column[:, None]).T.astype(int)
    assert (np.diff(bins) >= 0).all()
    assert np.bincount(bins).max() <= 102


def test_a_bin_ends_where_a_label_s_rate_jumps():
    column = np.arange(6200, dtype=np.float32)[:, None]
    labels = (column > 1234) ^ (np.random.default_rng(0).random((6200, 1)) < 0.05)
    binning = Binning.fit(Examples.checked(column, labels), np.arange(1))
    assert np.abs(binning.tops - 1234.5).min() < 5


@pytest.mark.parametrize("column", [[1, np.nextafter(np.float32(1), 2)], [-3.4e38, 3.4e38], [0, 1]])
def test_two_values_get_two_bins(column):
    binning = restore(Binning, flatten(binning_of(column)), features=1, labels=1)
    first, second = binning.bins(np.float32(column)[:, None])
    assert first < second


def test_a_gap_takes_the_median_s_bin_unless_training_had_gaps():
    asked = np.float32([[np.nan], [3]])
    gap, median = binning_of([1, 2, 3, 4, 900]).bins(asked)
    assert gap == median
    assert binning_of([1, 3, np.nan]).bins(asked)[0].tolist() == [0, BINS - 1]


def test_rare_new_and_missing_categories_share_a_bin():
    codes = np.append(np.arange(10, 73).repeat(2), 5)
    bins = binning_of(codes, [0]).bins(np.float32(np.c_[[5, 500, np.nan, *range(10, 73)]]))
    assert bins[:, 0].tolist() == [0, 0, 0, *range(1, BINS)]


def test_every_node_takes_the_best_cut_and_every_leaf_its_newton_step():
    random = np.random.default_rng(0)
    bins = random.integers(8, size=(300, 3), dtype=np.uint8)
    moments = (random.normal(size=(2, 300)) + 1j * random.uniform(1, 2, (2, 300))).astype("c8")
    sample = Sample(np.arange(2).repeat(300), np.vstack([bins, bins]), moments.ravel())
    trees = grow(sample, np.zeros(3, bool), n_trees=2, depth=3)
    trees = trees.fitted_to(trees.leaves(bins).T, moments.real, moments.imag)

    def steps(own, rows, depth):
        def newton(part):
            return own[part].sum().real / (own[part].sum().imag + boosting._PENALTY)

        if not depth:
            return newton(rows) * rows
        cuts = [bins[:, column] <= top for column, top in product(range(3), range(8))]
        halves = [(rows & lower, rows & ~lower) for lower in cuts]
        best = max(halves, key=lambda pair: sum(newton(h) * own[h].sum().real for h in pair))
        return sum(steps(own, half, depth - 1) for half in best)

    expected = [steps(own, np.ones(300, bool), 3) for own in moments]
    np.testing.assert_allclose(trees.step(bins).T, expected, atol=1e-5)


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_sifting_and_descending_reach_the_same_leaves(depth):
    random, shape = np.random.default_rng(depth), (7, 2**depth)
    masks = random.integers(-(2**63), 2**63, shape)
    trees = Trees(random.integers(4, size=shape), masks, np.zeros(shape, np.float32))
    bins = random.integers(BINS, size=(300, 4), dtype=np.uint8)
    np.testing.assert_array_equal(trees._sift(bins), trees.leaves(bins))


def test_learns_sets_of_categories_outliers_and_what_a_gap_means():
    random = np.random.default_rng(0)
    kind, amount, age = random.integers(40, size=3000), *random.lognormal(0, 4, (2, 3000))
    age[random.random(3000) < 0.2] = np.nan
    values = np.c_[kind, amount, age]
    labels = np.c_[kind % 2 == 0, (amount > 0.1) & (amount < 2), np.isnan(age) & (kind % 3 == 0)]
    expert = boosted(values[:2000], labels[:2000], [0]).expert
    assert ((logits(expert, values[2000:]) > 0) == labels[2000:]).mean(axis=0).min() > 0.98


def test_each_label_stops_by_itself_and_is_judged_on_rows_that_it_did_not_see():
    random = np.random.default_rng(0)
    values = random.normal(size=(2700, 4))
    labels = np.c_[random.random(2700) < 0.5, values[:, 0] > values[:, 1]]
    expert, held_out, *_ = boosted(values, labels)
    for_noise, for_signal = np.diff(expert.first_trees, append=len(expert.trees))
    assert 5 * for_noise < for_signal
    noise, signal = ((held_out.logits > 0) == labels).mean(axis=0)
    assert noise < 0.55
    assert 0.93 < signal < ((logits(expert, values) > 0) == labels)[:, 1].mean()


def test_a_second_round_goes_on_to_the_trees_that_one_round_would_grow():
    values = np.random.default_rng(0).normal(size=(1000, 4))
    problem = problem_of(values, values[:, :2] > values[:, 2:])
    in_two = Boosting(problem)
    first, second = in_two.train(n_trees=20), in_two.train(n_trees=100)
    at_once = Boosting(problem).train(n_trees=100)
    assert len(first.expert.trees) < len(second.expert.trees)
    np.testing.assert_array_equal(second.held_out.logits, at_once.held_out.logits)
    np.testing.assert_array_equal(logits(second.expert, values), logits(at_once.expert, values))


def test_a_new_or_missing_category_does_not_pass_for_a_rare_one():
    kind = np.random.default_rng(0).integers(8, size=(2000, 1))
    expert = boosted(kind, np.c_[kind == 3, kind != 3], [0]).expert
    assert (logits(expert, [[np.nan], [99]]) > 0).tolist() == [[False, True]] * 2
