"""An expert that starts from the labels' names, and so needs no labelled row.

    log-odds = bias + weights . matches + ln mean over tokens of exp(direction . state)

Most of a match's weight is shared by all labels. So a few rows teach it for labels that have no
example, and where the names are codes it falls to nothing. With an encoder, each label also has a
direction among the token states, which starts at its name and moves as its examples say.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np

from core.algorithms.auto.experts.base import (
    Batch,
    Expert,
    ExpertScores,
    Family,
    Problem,
    Trained,
    Trial,
    scores_from_logits,
)
from core.algorithms.auto.plan import Plan
from core.arrays import Bools, Floats, Floats32, Ints, blocks, sigmoid
from core.examples import Examples, Size
from core.features.matching import (
    MOST_TOKENS,
    PRIOR_LABELS,
    SHARPNESS,
    GramMatcher,
    TokenMatcher,
    Tokens,
    joined_texts,
    label_phrases,
    text_columns,
    token_states,
)
from core.frame import Frame, TokenReader
from core.state import require

# The priors. Matches are standard scores, and states have unit length.
_MATCH_WEIGHT = 1.6
"""Of all matches together."""
_SHARED_SPREAD, _OWN_SPREAD = 0.25, 0.15
_LEVEL_SPREAD, _BIAS_SPREAD, _PULL_SPREAD = 2.0, 1.0, 0.15
_DIRECTION_SPREAD = 4.0
_MATCH_SPREADS = 0.03, 0.1
"""Bounds on a match's scale, so that noise is not magnified, nor common good matches belittled."""
_MOST_SCORE = 12
_SOFT_MAXIMUM = 3
"""Its place among the matches."""

_STEPS = 30
_MOST_CELLS, _MOST_TOKEN_CELLS = 1 << 17, 1 << 21
"""Rows times labels, and tokens times labels, that are learned from."""
_MOST_STATES = 60_000
_FEWEST_ROWS, _MOST_UNLABELLED, _MOST_PHRASES, _MOST_PAIRS = 200, 1_000, 200, 1 << 24
_USUAL_TEXT = 256
"""In tokens."""


@dataclass(frozen=True)
class NameExpert(Expert, kind="name_expert"):
    grams: GramMatcher
    tokens: TokenMatcher | None
    centre: Annotated[Floats32, "matches labels"]
    spread: Annotated[Floats32, "matches"]
    weights: Annotated[Floats32, "matches labels"]
    bias: Annotated[Floats32, "labels"]
    directions: Annotated[Floats32, "labels size"] | None = None
    token_weight: float = 0.0

    def predict(self, batch: Batch) -> ExpertScores:
        if batch.frame is None:
            return scores_from_logits(np.zeros((batch.values.shape[0], 1)) + self.bias)
        return scores_from_logits(self.log_odds_of(batch.frame))

    @property
    def encodes_texts(self) -> bool:
        return self.tokens is not None

    def log_odds_of(self, frame: Frame) -> Annotated[Floats, "rows labels"]:
        # Each token of a text meets each token of a name.
        width = max(0 if self.tokens is None else len(self.tokens.states), _USUAL_TEXT)
        length = (
            _USUAL_TEXT if self.tokens is None else _token_counts(frame).max(initial=_USUAL_TEXT)
        )
        if len(parts := list(blocks(len(frame), width * int(length), _MOST_PAIRS))) > 1:
            return np.vstack([self.log_odds_of(frame[rows]) for rows in parts])
        tokens = None if self.tokens is None else Tokens.of(token_states(frame))
        rows = _Rows.of(joined_texts(frame), tokens, self.grams, self.tokens)
        rows = rows._replace(matches=_standardised(rows.matches, self.centre, self.spread))
        return self.log_odds(rows).astype(np.float64)

    def log_odds(self, rows: "_Rows") -> Annotated[Floats32, "rows labels"]:
        logits: Floats32 = self.bias + np.einsum("rml,ml->rl", rows.matches, self.weights)
        if rows.tokens is not None and self.directions is not None:
            logits += self.token_weight * rows.tokens.soft_maximum(self.directions)
        return logits

    def check(self, n_features: int, n_labels: int) -> None:
        require(len(self.spread) == (6 if self.tokens else 2), "a weight for each match")
        require((self.spread > 0).all(), "positive scales")
        shape = None if self.directions is None else self.directions.shape
        require(shape in (None, self.tokens and self.tokens.meanings.shape), "fitting directions")


class _Rows(NamedTuple):
    matches: Annotated[Floats32, "rows matches labels"]
    tokens: Tokens | None

    @classmethod
    def of(
        cls,
        texts: list[str],
        tokens: Tokens | None,
        grams: GramMatcher,
        matcher: TokenMatcher | None,
    ) -> "_Rows":
        if matcher is None or tokens is None:
            return cls(grams(texts), None)
        tokens = tokens.around(matcher.centre)
        return cls(np.hstack([grams(texts), matcher(tokens)]), tokens)

    def take(self, rows: Ints) -> "_Rows":
        return _Rows(self.matches[rows], self.tokens and self.tokens.take(rows))


def _standardised(matches: Floats32, centre: Floats32, spread: Floats32) -> Floats32:
    """Against each label's usual match, and against the row's match with the other labels."""
    scores = (matches - centre) / spread[:, None]
    scores -= scores.sum(axis=2, keepdims=True) / (scores.shape[2] + PRIOR_LABELS)
    return np.minimum(scores, _MOST_SCORE, out=scores)


class Names(Family):
    def suits(self, size: Size, plan: Plan) -> bool:
        return size.letters > 0 or not size.rows

    def memory(self, size: Size, plan: Plan) -> int:
        of_tokens = 12 * 768 * min(size.letters // 3 + _MOST_STATES // 4, _MOST_STATES)
        return (
            200 * max(_MOST_CELLS, 3 * _FEWEST_ROWS * size.labels)
            + of_tokens
            + 16 * size.rows * size.labels
        )

    def trials(self, problem: Problem) -> list[Trial]:
        examples = problem.examples
        if not examples.label_names or examples.source is None or not text_columns(examples.source):
            return []
        return [Trial("names", lambda _: train_names(problem))]


def train_names(problem: Problem) -> Trained:
    examples, frame = problem.examples, problem.examples.source
    assert frame is not None
    sample, start, rows = _read(examples, frame, np.random.default_rng(problem.seed))

    def fit(is_seen: Bools) -> NameExpert:
        places, seen = np.flatnonzero(is_seen), sample[is_seen]
        cases = _Cases(rows.take(places), problem.labels[seen], problem.weights[seen])
        by_matches = _fit_matches(start, cases)
        # Fitted apart, the two err in different ways, and their mean beats a joint fit.
        return _mean(by_matches, _fit_directions(start, cases)) if start.tokens else by_matches

    held_out = problem.untested()
    for train, test in problem.splits:
        without = fit(np.isin(sample, train))
        is_read = len(sample) == len(frame)
        held_out[test] = (
            without.log_odds(rows.take(test)) if is_read else without.log_odds_of(frame[test])
        )
    expert = fit(np.ones(len(sample), bool))
    settings = {
        "reads": "characters and token states" if start.tokens else "characters",
        "match weight": float(expert.weights.sum(axis=0).mean()),
    }
    own = examples.declared_only if examples.label_descriptions else None
    return Trained(expert, scores_from_logits(held_out), settings, sole_labels=own)


def _read(
    examples: Examples, frame: Frame, random: np.random.Generator
) -> tuple[Ints, NameExpert, _Rows]:
    """The rows to learn from, the expert before it has, and those rows as it reads them."""
    most_rows = max(_MOST_CELLS // examples.n_labels, _FEWEST_ROWS)
    most_tokens = min(_MOST_TOKEN_CELLS // examples.n_labels, _MOST_STATES)
    reader = text_columns(frame)[0].reader
    sample = _sample(frame, most_rows, None if reader is None else most_tokens, random)
    # On a larger table the other experts know more, unless a label has nothing but its name.
    if reader is not None and len(sample) < len(frame) and not examples.declared_only.any():
        reader, sample = None, _sample(frame, most_rows, None, random)

    frames = [frame[sample]]
    if (others := examples.unlabelled) is not None:
        tokens = None if reader is None else min(4 * most_tokens, _MOST_STATES // 2)
        frames.append(others[_sample(others, min(most_rows, _MOST_UNLABELLED), tokens, random)])
    phrases = label_phrases(examples.label_names, examples.label_descriptions)
    start, rows = _from_names(phrases, frames, reader)
    return sample, start, rows.take(np.arange(len(sample)))


def _sample(frame: Frame, rows: int, tokens: int | None, random: np.random.Generator) -> Ints:
    """At most that many rows and about that many tokens."""
    chosen = random.permutation(len(frame))[:rows]
    if tokens is not None:
        chosen = chosen[: 1 + _token_counts(frame[chosen]).cumsum().searchsorted(tokens)]
    return np.sort(chosen)


def _token_counts(frame: Frame) -> Annotated[Ints, "rows"]:
    """A guess, from the letters."""
    letters = [np.fromiter(map(len, column.strings), int) for column in text_columns(frame)]
    counts: Ints = np.minimum(2 + np.array(letters) // 4, MOST_TOKENS).sum(axis=0)
    return counts


def _from_names(
    phrases: list[str], frames: list[Frame], reader: TokenReader | None
) -> tuple[NameExpert, _Rows]:
    """The expert before any labelled row, and the frames' rows as it reads them.

    The phrases count among the texts, so that a few texts still give sound means and scales.
    """
    from scipy.optimize import brentq  # slow to import, and serving never needs it

    texts = [text for frame in frames for text in joined_texts(frame)]
    grams, matcher, tokens = GramMatcher.fit(phrases, texts), None, None
    names = list(dict.fromkeys(phrases))[:: 1 + len(phrases) // _MOST_PHRASES]
    if reader is not None:
        tokens = Tokens.of([*chain.from_iterable(map(token_states, frames)), *reader(names)])
        matcher = TokenMatcher.fit(phrases, tokens, reader)
    rows = _Rows.of([*texts, *names], tokens, grams, matcher)
    centre = rows.matches.mean(axis=0)
    spread = np.sqrt(rows.matches.var(axis=0).mean(axis=1)).clip(*_MATCH_SPREADS)
    rows = rows._replace(matches=_standardised(rows.matches, centre, spread))

    n_matches, n_labels = centre.shape
    weights = np.full(centre.shape, _MATCH_WEIGHT / n_matches, np.float32)
    start = NameExpert(grams, matcher, centre, spread, weights, np.zeros(n_labels, np.float32))
    # Until rows say otherwise, a text has about one label among a few, and two among many.
    rate = min(np.clip(n_labels / 5, 1, 2) / n_labels, 0.25)
    logits = start.log_odds(rows)
    level = brentq(lambda level: sigmoid(logits + level).mean() - rate, -60, 60, xtol=1e-3)
    return replace(start, bias=start.bias + np.float32(level)), rows


class _Cases(NamedTuple):
    rows: _Rows
    labels: Annotated[Bools, "rows labels"]
    weights: Annotated[Floats32, "rows labels"]

    @property
    def support(self) -> Annotated[Floats32, "labels"]:
        """About the loss's curvature in each label's bias."""
        support: Floats32 = (self.weights * self.labels).sum(axis=0) / 2
        return support

    def loss(self, logits: Floats32) -> tuple[float, Floats32]:
        """The log-loss, and its slope in each log-odds."""
        losses = np.logaddexp(0, logits) - self.labels * logits
        slopes = (sigmoid(logits) - self.labels) * self.weights
        return float((losses * self.weights).sum(dtype=np.float64)), slopes


class _Unknown(NamedTuple):
    """Offsets from the start, with a normal prior."""

    shape: tuple[int, ...]
    spread: float
    curvature: Any
    """A guess at the loss's, by which the steps are scaled."""


def _fit_matches(start: NameExpert, cases: _Cases) -> NameExpert:
    (n_matches, n_labels), support = start.weights.shape, cases.support

    def expert(level: Floats32, bias: Floats32, shared: Floats32, own: Floats32) -> NameExpert:
        return replace(start, bias=start.bias + level + bias, weights=start.weights + shared + own)

    def loss(*offsets: Floats32) -> tuple[float, Sequence[Floats32]]:
        value, slopes = cases.loss(expert(*offsets).log_odds(cases.rows))
        of_bias, of_weights = slopes.sum(axis=0), np.einsum("rml,rl->ml", cases.rows[0], slopes)
        return value, (of_bias.sum(), of_bias, of_weights.sum(axis=1), of_weights)

    unknowns = (
        _Unknown((1,), _LEVEL_SPREAD, support.sum()),
        _Unknown((n_labels,), _BIAS_SPREAD, support),
        _Unknown((n_matches, 1), _SHARED_SPREAD, 4 * support.sum()),
        _Unknown((n_matches, n_labels), _OWN_SPREAD, 4 * support),
    )
    return expert(*_most_probable(loss, unknowns))


def _fit_directions(start: NameExpert, cases: _Cases) -> NameExpert:
    """`pull` scales all of the names' directions at once, so that misleading names can fade."""
    tokens, support = cases.rows.tokens, cases.support
    assert start.tokens is not None
    assert tokens is not None
    names = SHARPNESS * start.tokens.meanings
    first_bias = start.bias - SHARPNESS * start.centre[_SOFT_MAXIMUM]

    def loss(
        level: Floats32, bias: Floats32, pull: Floats32, own: Floats32
    ) -> tuple[float, Sequence[Floats32]]:
        exponentials = tokens.exponentials((1 + pull) * names + own)
        means = tokens.mean(exponentials)
        value, slopes = cases.loss(first_bias + level + bias + np.log(means))
        exponentials *= (slopes / means / tokens.counts[:, None]).repeat(tokens.counts, axis=0)
        of_bias, of_own = slopes.sum(axis=0), exponentials.T @ tokens.states
        return value, (of_bias.sum(), of_bias, (of_own * names).sum(), of_own)

    unknowns = (
        _Unknown((1,), _LEVEL_SPREAD, support.sum()),
        _Unknown((len(names),), _BIAS_SPREAD, support),
        _Unknown((1,), _PULL_SPREAD, 4 * support.sum()),
        _Unknown(names.shape, _DIRECTION_SPREAD, support[:, None] / 50),
    )
    level, bias, pull, own = _most_probable(loss, unknowns)
    return replace(start, bias=first_bias + level + bias, directions=(1 + pull) * names + own)


def _mean(by_matches: NameExpert, by_tokens: NameExpert) -> NameExpert:
    bias = (by_matches.bias + by_tokens.bias) / 2
    return replace(
        by_tokens, weights=by_matches.weights * np.float32(0.5), bias=bias, token_weight=0.5
    )


def _most_probable(
    loss: Callable[..., tuple[float, Sequence[Floats32]]], unknowns: Sequence[_Unknown]
) -> list[Floats32]:
    """Minimises loss + sum (offset / spread)^2 / 2. `loss` also gives its gradients."""
    from scipy.optimize import minimize  # slow to import, and serving never needs it

    precisions = np.concatenate([np.full(u.shape, u.spread**-2).ravel() for u in unknowns])
    curvatures = np.concatenate([np.full(u.shape, u.curvature).ravel() for u in unknowns])
    scales = (precisions + curvatures) ** -0.5
    ends = np.cumsum([np.prod(unknown.shape) for unknown in unknowns])

    def offsets(point: Floats) -> list[Floats32]:
        parts = np.split((point * scales).astype(np.float32), ends[:-1])
        return [part.reshape(u.shape) for part, u in zip(parts, unknowns, strict=True)]

    def objective(point: Floats) -> tuple[float, Floats]:
        value, gradients = loss(*offsets(point))
        pulled = precisions * scales * point
        gradient = np.concatenate([own.ravel() for own in gradients]) + pulled
        return value + pulled @ (scales * point) / 2, gradient * scales

    options: Any = {"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-4}
    found = minimize(objective, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options)
    return offsets(found.x)
