"""A fitted model: everything that is stored, and the one way to ask it something."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from core.arrays import Bools, Floats, Ints, Matrix, blocks
from core.calibration import Unseen
from core.calibration.conditions import Conditions, by_knowledge, check_known
from core.calibration.held_out import (
    UNTESTED_THRESHOLD,
    HeldOut,
    annotate_untested,
    check_record,
    too_few_rows,
)
from core.calibration.profile import Profile, fresh_rows
from core.calibration.recording import record
from core.errors import CoreError
from core.examples import Examples
from core.features.encoding import Encoding
from core.frame import Frame, in_order
from core.predictor import Part, Predictor
from core.query.answering import answer
from core.query.conditional import table_size
from core.query.rules import Rules
from core.query.suggestions import suggest_rules
from core.query.types import OBJECTIVES, Answers, Query
from core.state import State, Stored, flatten, require, restore

_BEST_SET = Query()
_BATCH_ELEMENTS = 1 << 21
_SETS_PER_SEARCH = 64


@dataclass(frozen=True)
class Model(Stored, kind="model"):
    predictor: Predictor
    """It reads what the encoding makes, if there is one."""
    n_features: int
    n_labels: int
    allow_empty: bool
    """Whether any training row had no label."""
    seed: int
    held_out: HeldOut | None = None
    encoding: Encoding | None = None
    rules: Rules | None = None
    profile: Profile | None = None
    suggested_rules: Rules | None = None
    """Those that hold in all the training rows."""
    feature_names: tuple[str, ...] = ()
    """Of the data frame that it was fitted on, by which another's columns are matched."""
    has_no_rows_to_spare: bool = False
    """It had at most one labelled row, or no fair one, so none could be held out."""

    @classmethod
    def build(
        cls,
        predictor: Predictor,
        examples: Examples,
        encoding: Encoding | None,
        rules: Rules | None,
        seed: int,
        unseen: Sequence[Unseen] = (),
    ) -> "Model":
        """`examples` are not encoded. `unseen` is read in order, as far as the budget allows."""
        model = cls(
            predictor,
            examples.n_features,
            examples.n_labels,
            examples.has_empty_set,
            int(seed),
            None,
            encoding,
            rules,
            Profile.of(examples, encoding) if len(examples) else None,
            suggest_rules(examples.targets, examples.known),
            has_no_rows_to_spare=(len(examples) < 2 and bool(examples.label_descriptions))
            or (examples.fair is not None and not examples.fair.any()),
        )
        return replace(model, held_out=model._record(examples, unseen, fresh=False))

    def recalibrated(self, examples: Examples) -> "Model":
        """The same answers, with confidence and guarantees that rest on these fresh rows.

        Labels of `examples` beyond the model's are ones that it lacks, and so gets wrong.
        """
        examples = fresh_rows(self.completed(examples), self.profile)
        frame = examples.frame
        unseen = Unseen(np.arange(len(frame)), lambda rows: list(self.posteriors(frame[rows])))
        if (held_out := self._record(examples, [unseen], fresh=True)) is None:
            raise CoreError("Calibration needs labelled rows, and no label of these is known.")
        return replace(self, held_out=held_out, has_no_rows_to_spare=False)

    def answer(self, rows: Any, query: Query = _BEST_SET) -> Answers:
        """`rows` is a frame, or a matrix of rows by features."""
        frame, asked = self._checked(rows), self.check_query(query)
        conditions = self._conditions_of(query)
        if query.known is not None:
            check_known(query.known, (len(frame), self.n_labels), conditions)

        parts = []
        for part in self._parts(frame, self._sets_per_row(asked)):
            for (places, posterior), known in by_knowledge(part, query.known):
                conditional = conditions.apply(posterior, known, query.top_k)
                parts.append((places, answer(conditional, asked, self.predictor.generative)))
        answers = Answers.gather(parts)

        if self.profile is not None:
            causes = self.profile.unfamiliar(frame, self.encoding)
            answers.unfamiliar, answers.unfamiliar_features = causes[:, 0] >= 0, causes
        if self.held_out is not None:
            is_usual = conditions.allow_empty == self.allow_empty and query.thresholds is None
            self.held_out.annotate(answers, query, is_usual)
        elif self.has_no_rows_to_spare:
            annotate_untested(answers, query)
        if asked.marginals and not query.marginals:
            answers.marginals = None
            if query.top_labels is None:
                answers.marginals_estimated = None
        return answers

    def check_query(self, query: Query) -> Query:
        """The query as posteriors must answer it, or CoreError if the model cannot honour it."""
        if query.thresholds is not None and query.thresholds.shape != (self.n_labels,):
            raise CoreError(f"thresholds must have a value for each of the {self.n_labels} labels.")
        if self.has_no_rows_to_spare:
            if query.thresholds is None and query.objective not in OBJECTIVES:
                return replace(query, thresholds=np.full(self.n_labels, UNTESTED_THRESHOLD))
            return query
        check_record(query, self.held_out, self.allow_empty)
        fitted = self.held_out and self.held_out.thresholds
        if query.thresholds is None and fitted and (own := fitted.of(query.objective)) is not None:
            query = replace(query, thresholds=own)
        needs_marginals = query.coverage is not None or query.precision is not None
        return replace(query, marginals=True) if needs_marginals else query

    def warnings(self, query: Query = _BEST_SET) -> list[str]:
        """What a reply must say of its confidence and guarantees."""
        if self.has_no_rows_to_spare:
            return [too_few_rows(0, query)]
        return [] if self.held_out is None else list(self.held_out.warnings(query))

    def posteriors(self, rows: Any) -> Iterator[Part]:
        """For a few rows at a time, with room for any query."""
        return self._parts(self._checked(rows), table_size(self.n_labels))

    def log_probability(
        self, rows: Any, sets: Annotated[Bools, "rows labels"], known: Bools | None = None
    ) -> Annotated[Floats, "rows"] | None:
        """Of the known cells of a set for each row; None for a model known through samples."""
        result = np.empty(len(sets))
        for places, posterior in self.posteriors(rows):
            mask = None if known is None else known[places]
            if (logs := self.conditions.log_likelihood(posterior, sets[places], mask)) is None:
                return None
            result[places] = logs
        return result

    def trained_rows(self, frame: Frame) -> int | None:
        """How many have the same features as a training row; None if that shows nothing."""
        profile = self.profile
        return None if profile is None or profile.coarse else profile.trained_rows(frame)

    def completed(self, examples: Examples) -> Examples:
        """With the labels that the model's rules imply."""
        rules = self.rules and replace(self.rules, n_labels=examples.n_labels)
        return rules.complete(examples) if rules else examples

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.allow_empty, self.rules, self.seed)

    def to_state(self) -> State:
        return flatten(self)

    @classmethod
    def from_state(cls, state: State, n_features: int, n_labels: int) -> "Model":
        """Raises CorruptModelError unless the state is a valid model of this shape."""
        document, arrays = state
        # The encoding comes first, as its width is the number of features of every other part.
        encoding, width = None, n_features
        if isinstance(document, dict) and document.get("encoding") is not None:
            encoding = restore(Encoding, State(document["encoding"], arrays), n_features, n_labels)
            require(encoding.n_features == n_features, "an encoding of the stated features")
            document, width = document | {"encoding": None}, encoding.width
        model = restore(cls, State(document, arrays), width, n_labels)
        require((model.n_features, model.n_labels) == (n_features, n_labels), "the stated shape")
        return replace(model, encoding=encoding)

    def check(self, n_features: int, n_labels: int) -> None:
        require(self.seed >= 0, "a seed that is not negative")
        require(not self.profile or self.profile.fits(self.n_features), "a profile of its features")

    def _record(self, examples: Examples, unseen: Sequence[Unseen], fresh: bool) -> HeldOut | None:
        def unfamiliar(rows: Ints) -> Bools:
            if self.profile is None:
                return np.zeros(len(rows), bool)
            causes = self.profile.unfamiliar(examples.frame[rows], self.encoding, as_new=not fresh)
            return causes[:, 0] >= 0

        thresholds = self.held_out.thresholds if self.held_out else None
        return record(examples, unseen, self.conditions, unfamiliar, thresholds, fresh)

    def _conditions_of(self, query: Query) -> Conditions:
        if query.allow_empty is None:
            return self.conditions
        return self.conditions._replace(allow_empty=query.allow_empty)

    def _checked(self, rows: Any) -> Frame:
        frame = rows if isinstance(rows, Frame) else Frame.of(in_order(rows, self.feature_names))
        if frame.n_features != self.n_features or not len(frame):
            raise CoreError(f"Expected at least one row of {self.n_features} features.")
        if frame.typed and self.encoding is None:
            raise CoreError("The model reads only numbers and category codes.")
        return frame

    def _encoded(self, frame: Frame) -> Matrix:
        return frame.values if self.encoding is None else self.encoding.transform(frame)

    def _sets_per_row(self, query: Query) -> int:
        is_plain = not query.needs_marginals and query.known is None and self.rules is None
        is_search = is_plain and query.objective == "exact_match"
        return 4 * query.top_k + (_SETS_PER_SEARCH if is_search else table_size(self.n_labels))

    def _parts(self, frame: Frame, sets_per_row: int) -> Iterator[Part]:
        """Posteriors for a few rows at a time, so that memory does not grow with the batch."""
        matrix, n_rows = self._encoded(frame), len(frame)
        width = max(self.n_labels * sets_per_row, self.predictor.row_width)
        if n_rows * width <= _BATCH_ELEMENTS:
            yield from self.predictor.posteriors_with(matrix, frame)
            return
        for block in blocks(n_rows, width, _BATCH_ELEMENTS):
            for rows, posterior in self.predictor.posteriors_with(matrix[block], frame[block]):
                yield Part(rows + block.start, posterior)
