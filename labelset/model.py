"""The library: `fit`, `load` and the `Model` that they give.

A service's routes and jobs call the same steps as these methods do, so the two cannot disagree.
The steps that only training needs are imported late, to keep a first prediction quick.
"""

import inspect
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import orjson

from core.errors import CoreError
from core.examples import Examples
from core.monitor import Monitor
from core.state import State
from labelset.archive import checksum_of
from labelset.encoders import remembering, with_vectors
from labelset.errors import DamagedFileError, InvalidDataError, InvalidModelFileError, RequestError
from labelset.fields import (
    Data,
    FilePath,
    FrameLibrary,
    LabelledFields,
    PredictFields,
    TrainFields,
)
from labelset.files import readable, writing
from labelset.limits import Limits
from labelset.messages import count, listing
from labelset.model_file import ModelFile
from labelset.options import FitOptions, Objective, PredictOptions, ScoreOptions
from labelset.predicting import Question
from labelset.predictions import prediction_frame
from labelset.progress import ProgressBar, is_watched
from labelset.replies import Document, PredictionReply
from labelset.rows import library_of
from labelset.sources import open_rows
from labelset.validation import Strict

_PACKAGE = f"{Path(__file__).parent}{os.sep}"


def fit(
    data: Data = None, *, calibration_dataset: Data = None, **fields: Unpack[TrainFields]
) -> "Model":
    """Train a model in this process.

    data: the path of a file, a pandas or Polars frame, an Arrow table, or a list of rows or texts.
    label_columns: the column of tags, or the 0/1 columns. Or give `labels`, a list for each row.
    label_descriptions: labels to learn even with no example: a dict, a list of names, or a file.
    encoder: a pretrained one, which is fetched if need be. "default" suits English.
    calibration_dataset: a file or frame of checked rows, for the guarantees to rest on.
    algorithm, params, seed, rules: as for `POST /train`, like the options for reading.
        With an encoder, params={"fine_tune": True} also trains that.

    >>> model = fit("examples/tickets.csv", label_columns="tags")
    >>> model = fit(texts, labels=[["billing"], ["bug", "urgent"], ...])
    >>> model = fit(texts, label_descriptions=["billing", "bug", "urgent"], encoder="default")
    """
    from labelset.evaluation import calibrate, without_copies
    from labelset.tables.parsed import DataSummary
    from labelset.training import NamedExamples, Provenance, Training, check_rows

    limits = Limits.from_environment()
    with _working("Training") as monitor:
        with open_rows(data, fields, FitOptions, labelled=True) as (source, options):
            recipe = options.completed()
            rows, encoder, _ = check_rows(source.read(limits, "train"), options, [recipe], limits)
        checked = None
        if calibration_dataset is not None:
            with open_rows(calibration_dataset, {}, Strict, labelled=True) as (source, _):
                checked = source.read(limits, "evaluate", rows.schema)
            rows = without_copies(rows, checked)
        _warn(rows.warnings)
        named = NamedExamples.of(rows)
        provenance = Provenance(
            data=DataSummary.of(rows),
            fingerprint=checksum_of(named.to_state()),
            warnings=list(rows.warnings),
        )
        with remembering(encoder):
            named = replace(named, examples=with_vectors(named.examples, encoder))
            training = Training(named, recipe, options.seed, options.rules, encoder)
            file = training.fit(provenance, monitor)
            if checked is not None:
                file, caveats = calibrate(file, with_vectors(checked.examples(), encoder))
                _warn(caveats)
    _warn(file.card.warnings[len(rows.warnings) :])
    return Model(file)


def load(path: FilePath) -> "Model":
    """Open a file from `Model.save`, or one that a service exported. It cannot run code.

    If the model was trained with an encoder from Hugging Face, its first prediction fetches that.
    """
    try:
        return Model(replace(ModelFile.read(readable(path)), name=Path(path).name))
    except DamagedFileError as reason:
        raise InvalidModelFileError(f"{path} is unusable: {reason}.") from None


class Model:
    """A trained model, from `fit` or `load`. It never changes, and it can be pickled.

    Its methods take rows in any form that `fit` does, and match columns by name. Warnings go
    through `warnings.warn`, and errors derive from `LabelsetError`.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file = file

    @property
    def labels(self) -> list[str]:
        return list(self._file.card.columns.labels)

    def describe(self) -> Document:
        """Its columns, options, warnings and held-out scores, as in `GET /models/{ref}`."""
        from labelset.description import describe

        return describe(self._file).model_dump(mode="json")

    def predict(
        self,
        data: Data = None,
        *,
        as_frame: FrameLibrary | None = None,
        **fields: Unpack[PredictFields],
    ) -> Any:
        """The most probable set of labels for each row.

        A frame or an Arrow table gives one of the same kind, with a pandas frame's index; so does
        `as_frame`. Other rows give a list of dictionaries, as in a reply of `POST /predict`.

        accept: mark rows as `accepted`, so that this share of them is entirely right.
        precision: list single labels as `applied`, so that this share of them is right.
        top_k, top_labels, marginals, coverage, known_labels, objective, thresholds, explain,
        keep_columns: as for `POST /predict`, like the options for reading.

        >>> model.predict(["I was charged twice"])[0]["labels"]
        ['billing']
        """
        predictions = [each for batch in self.predict_batches(data, **fields) for each in batch]
        rows = fields.get("features") if data is None else data
        if library := as_frame or library_of(rows):
            return prediction_frame(predictions, fields.get("top_k"), library, rows)
        return predictions

    def predict_batches(
        self, data: Data = None, **fields: Unpack[PredictFields]
    ) -> Iterator[list[PredictionReply]]:
        """As `predict`, in lists of dictionaries, for a file that is larger than memory.

        >>> for predictions in model.predict_batches("all-tickets.parquet", keep_columns="id"):
        ...     store(predictions)
        """
        schema, question = self._file.card.columns, None
        # Batches bound the memory, so the file may have any length.
        limits = Limits.from_environment().model_copy(
            update={"max_decompressed_bytes": sys.maxsize}
        )
        with (
            _errors(),
            open_rows(data, fields, PredictOptions, labelled=False) as (source, options),
        ):
            # Known labels are counted against all the rows, and are in memory already.
            is_whole = options.known_labels is not None
            batches = (
                [source.read(limits, "predict", schema)]
                if is_whole
                else source.read_batches(limits, schema)
            )
            for rows in batches:
                question = (
                    replace(question, rows=rows)
                    if question
                    else Question.of(self._file, rows, options)
                )
                for predictions in question.predictions(question.answer_in_blocks()):
                    yield orjson.loads(orjson.dumps(predictions))  # a reply's very values
        _warn(question.warnings() if question else ())

    def evaluate(
        self,
        data: Data = None,
        *,
        objective: Objective | None = None,
        baseline: "Model | None" = None,
        **fields: Unpack[LabelledFields],
    ) -> Document:
        """Score it on labelled rows: `scores`, `per_label` and, with a baseline, `comparison`.

        objective: the score for which each set is chosen. By default, the most probable set.
        baseline: another model, for a 95% interval of the difference in each score.

        >>> model.evaluate("examples/test-tickets.csv")["scores"]["micro_f1"]
        """
        from labelset.evaluation import read_for_scoring, score
        from labelset.training import NamedExamples

        if not isinstance(baseline, Model | None):
            raise RequestError("`baseline` is a Model, from labelset.fit or labelset.load.")
        limits, given = Limits.from_environment(), {**fields, "objective": objective}
        with _working(), open_rows(data, given, ScoreOptions, labelled=True) as (source, options):
            rows, rival = read_for_scoring(
                lambda schema: source.read(limits, "evaluate", schema),
                self._file,
                baseline._file if baseline else None,
                options.objective,
            )
            named = NamedExamples(
                rows.schema, with_vectors(rows.examples(), self._file.card.encoder)
            )
            result, found = score(self._file, named, options.objective, rival)
        _warn([*rows.warnings, *found])
        return result.model_dump(mode="json")

    def calibrate(self, data: Data = None, **fields: Unpack[LabelledFields]) -> "Model":
        """A model with the same answers, whose confidence and guarantees rest on these rows.

        They must be labelled, fresh, and like the rows that it will be asked about.

        >>> model = model.calibrate("checked.csv")
        """
        from labelset.evaluation import calibrate

        with _working():
            file, found = calibrate(self._file, self._read(data, fields, labelled=True))
        _warn(found)
        return Model(file)

    def drift(self, data: Data = None, **fields: Unpack[LabelledFields]) -> Document:
        """Compare rows with the training rows: `columns`, `labels` and the share `unfamiliar`.

        >>> [column["name"] for column in model.drift(rows)["columns"] if column["drifted"]]
        """
        from labelset.evaluation import check_profile, find_drift

        check_profile(self._file)
        with _working():
            result, found = find_drift(self._file, self._read(data, fields, labelled=False))
        _warn(found)
        return result.model_dump(mode="json")

    def save(self, path: FilePath) -> None:
        """Write the one file that `load` opens and a service imports, such as m.safetensors."""
        with writing(path) as target:
            self._file.write(target)

    def __repr__(self) -> str:
        card, held_out = self._file.card, self._file.model.held_out
        features = [f"{feature.name} ({feature.type})" for feature in card.columns.features]
        lines = [
            f"labelset.Model: {card.algorithm}, trained on {count(card.data.rows, 'row')}",
            f"  features: {listing(features, str)}",
            f"  labels:   {listing(card.columns.labels, str)}",
        ]
        if held_out is not None:
            scores = held_out.scores
            lines.append(
                f"  held out: exact match {scores.exact_match:.3f}, micro F1 {scores.micro_f1:.3f}"
            )
        return "\n".join(lines)

    def __getstate__(self) -> tuple[Any, ...]:
        """The file's content, so that a pickle does not depend on our modules' names."""
        return tuple(self._file.to_state())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._file = ModelFile.from_state(State(*state))

    def _read(self, data: Data, fields: LabelledFields, *, labelled: bool) -> Examples:
        from labelset.training import NamedExamples

        card, limits = self._file.card, Limits.from_environment()
        with open_rows(data, fields, Strict, labelled=labelled) as (source, _):
            rows = source.read(limits, "evaluate" if labelled else "predict", card.columns)
        _warn(rows.warnings)
        return with_vectors(NamedExamples.of(rows).examples, card.encoder)


class _Progress(Monitor):
    def __init__(self, bar: ProgressBar, title: str) -> None:
        self._bar, self._title = bar, title

    def progress(self, done: int, total: int) -> None:
        self._bar.update(self._title, done, total)


@contextmanager
def _working(title: str = "") -> Iterator[Monitor]:
    """On all cores, or LABELSET_CORES. They go to our own tasks, which BLAS would only fight."""
    from joblib import cpu_count, parallel_config
    from threadpoolctl import threadpool_limits

    cores = os.environ.get("LABELSET_CORES", "")
    width = int(cores) if cores.isdecimal() and int(cores) else cpu_count()
    with (
        _errors(),
        threadpool_limits(1, "blas"),
        parallel_config(n_jobs=width),
        ProgressBar(is_watched()) as bar,
    ):
        yield _Progress(bar, title)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except CoreError as error:
        raise InvalidDataError(str(error)) from None


def _warn(messages: Iterable[str]) -> None:
    """In the name of the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)
