"""Generated data, and answers found by visiting every label set."""

from itertools import product

import numpy as np
from scipy.special import logsumexp

from core import ALGORITHMS
from core.algorithms.auto.plan import plan_for
from core.algorithms.auto.race import build_problem
from core.examples import Examples

QUICK = {
    "auto": {"effort": "fast"},
    "m2cc": {"order_iterations": 8},
    "ecc": {"chains": 3},
    "cdn": {"sweeps": 200},
    "tree_mixture": {"iterations": 4},
}
VARIANTS = {
    **{name: (name, {}) for name in ALGORITHMS},
    "auto-balanced": ("auto", {"effort": "balanced"}),
    "cnet-labels": ("cnet", {"split_on_labels": True, "min_split_share": 0.2}),
    "rcnet-deep": ("rcnet", {"min_split_share": 0.2}),
    "br-nb": ("br", {"base": "naive_bayes"}),
    "pcc-tan": ("pcc", {"base": "tan"}),
    "bcc-tan": ("bcc", {"base": "tan"}),
    "ecc-tan": ("ecc", {"base": "tan", "inference": "monte_carlo"}),
    "ecc-exact": ("ecc", {"inference": "exact"}),
    "m2cc-held-out": ("m2cc", {"payoff": "held_out", "base": "tan"}),
}
CLOSED_FORM = [name for name in VARIANTS if name != "cdn"]


def make(variant, **params):
    name, settings = VARIANTS[variant]
    return ALGORITHMS[name](**{**QUICK.get(name, {}), **settings, **params})


def generated(rows=120, features=6, labels=4, seed=0, noise=0.7):
    """Features and labels that depend on three shared hidden causes."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(rows, 3))
    values = causes @ random.normal(size=(3, features)) + noise * random.normal(
        size=(rows, features)
    )
    scores = causes @ random.normal(size=(3, labels)) + noise * random.normal(size=(rows, labels))
    return values.astype(np.float32), scores > 0.4


def generated_text(rows=150, terms=60, labels=4, seed=0):
    random = np.random.default_rng(seed)
    present = random.random((rows, labels)) < 0.3
    topics = 0.5 * (random.random((labels, terms)) < 0.1)
    return random.poisson(0.02 + present @ topics).astype(np.float32), present


def rings(rows, seed=0):
    """Labels that no linear model can see, in three sets that pairs of labels describe badly."""
    values = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    ring = np.digitize(np.linalg.norm(values[:, :2], axis=1), [0.9, 1.5])
    return values, np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 1, 1]], bool)[ring]


def parities(rows):
    """Two bits decide the labels, in opposite ways on the two sides of a third."""
    random = np.random.default_rng(0)
    values = random.random((rows, 60)) < 0.5
    labels = values[:, 1:3] ^ values[:, :1]
    values[:, 3:9] = np.tile(values[:, 1:3], 3) ^ (random.random((rows, 6)) < 0.3)
    return values.astype(np.float32), np.hstack([labels, ~labels])


def habits(rows):
    random = np.random.default_rng(0)
    sets, picks = random.random((12, 8)) < 0.5, random.integers(12, size=rows)
    return (sets[picks] + random.normal(size=(rows, 8))).astype(np.float32), sets[picks]


def problem_of(values, labels, categorical=(), weights=None):
    """As `auto` gives it to its experts."""
    examples = Examples.checked(values, labels, categorical, weights)
    return build_problem(examples, plan_for("balanced", examples.size), seed=0)


def all_sets(count):
    return np.array(list(product([False, True], repeat=count)))


def index_of(sets):
    return sets @ (1 << np.arange(sets.shape[-1]))[::-1]


def scores_of(model, values):
    """Rows by all sets: unnormalised log-probabilities."""
    scores = np.empty((len(values), 2**model.n_labels))
    for rows, posterior in model.predictor.posteriors(values):
        scores[rows] = posterior.score(all_sets(model.n_labels)[None])
    return scores


def distribution(scores, known=None, allow_empty=True):
    sets, scores = all_sets(scores.shape[1].bit_length() - 1), scores.copy()
    if known is not None:
        scores[(np.where(sets, 1, -1) * known[:, None] < 0).any(axis=-1)] = -np.inf
    if not allow_empty:
        scores[:, 0] = -np.inf
    return np.exp(scores - logsumexp(scores, axis=1, keepdims=True))


def gains(objective, count):
    """Answers by truths."""
    sets = all_sets(count).astype(float)
    shared, sizes = sets @ sets.T, sets.sum(axis=1)[:, None] + sets.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return {
            "exact_match": np.eye(len(sets)),
            "hamming": 1 - (sizes - 2 * shared) / count,
            "jaccard": np.nan_to_num(shared / (sizes - shared), nan=1),
            "f1": np.nan_to_num(2 * shared / sizes, nan=1),
        }[objective]


def assert_same_answers(left, right, atol=1e-9):
    for name, value in vars(left).items():
        other = getattr(right, name)
        if value is None:
            assert other is None, name
        elif name == "alternatives":
            real = left.alternative_log_probabilities > -np.inf
            np.testing.assert_array_equal(value[real], other[real])
        else:
            np.testing.assert_allclose(value, other, atol=atol, rtol=0, err_msg=name)
