"""Every option, declared once: request fields, flags and keywords all follow from these.

Nothing here imports numpy, so that the command starts quickly.
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from inspect import getdoc
from operator import not_
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import AfterValidator, BaseModel, Field, create_model

from labelset.errors import InvalidDataError
from labelset.messages import listing, show
from labelset.validation import Strict, validate

if TYPE_CHECKING:
    from core.estimator import Estimator

FeatureType = Literal["numeric", "categorical", "text", "date", "list", "vector"]
DateOrder = Literal["DMY", "MDY", "YMD"]
Objective = Literal["exact_match", "hamming", "jaccard", "f1", "micro_f1", "macro_f1"]


# Reading rows

Scope = Literal["any", "labelled", "file"]
"""Which rows an option is for. A file takes them all; JSON rows to predict only the first kind."""

DATE_ORDERS: tuple[str, ...] = get_args(DateOrder)
ROLES = ("id_column", "group_column", "time_column", "weight_column")


def _option(scope: Scope, description: str, default: object = None) -> Any:
    metadata = {"scope": scope, "description": description}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class FileOptions:
    label_columns: tuple[str, ...] = _option(
        "file", "The columns that hold labels: one of tags, or 0/1 columns. NR-* is a pattern.", ()
    )
    ignore_columns: tuple[str, ...] = _option(
        "labelled", "Columns that are neither features nor labels.", ()
    )
    keep_columns: tuple[str, ...] = _option(
        "file", "Columns to copy beside the predictions; * is all of them.", ()
    )
    feature_types: Mapping[str, FeatureType] = _option(
        "any", "The type of a column, where its content would mislead.", {}
    )
    labels_xml: bytes | None = _option("file", "A Mulan file that names the label columns.")
    delimiter: str | None = _option("file", 'The character between CSV cells, or "tab".')
    decimal: str | None = _option("file", 'The decimal mark: "." or ","')
    encoding: str | None = _option("file", "The encoding of a text file, such as cp1251.")
    sheet: str | None = _option("file", "The name of the workbook's sheet to read.")
    tag_separator: str | None = _option("file", "The text between the tags of one cell.")
    header: bool = _option("file", "Without one, a file's columns are named 0, 1, ...", True)
    date_order: DateOrder | None = _option("any", "How to read dates such as 03/04/05.")
    label_values: Mapping[str, Literal["on", "off", "unknown"]] = _option(
        "labelled", "What the cells of label columns mean: on, off or unknown.", {}
    )
    id_column: str | None = _option(
        "labelled", "Rows with one id are one item. In a dataset, a later item replaces an earlier."
    )
    group_column: str | None = _option(
        "labelled", "Rows of one group never fall on both sides of a validation split."
    )
    time_column: str | None = _option("labelled", "Validation is on later rows than training.")
    weight_column: str | None = _option("labelled", "A row's weight in training.")
    label_threshold: float | None = _option(
        "labelled", "For shares of votes or scores in label columns: the least that means on."
    )
    label_descriptions: Mapping[str, str] = _option(
        "labelled", "Labels to learn even with no example, each with a description or none.", {}
    )

    def __post_init__(self) -> None:
        if self.decimal not in (None, "", ".", ","):
            raise InvalidDataError(f'`decimal` cannot be {show(self.decimal)}. Use "." or ",".')
        if self.date_order and self.date_order not in DATE_ORDERS:
            raise InvalidDataError(
                f"`date_order` cannot be {show(self.date_order)}. "
                f"Use one of {listing(DATE_ORDERS)}."
            )
        for name, kind in self.feature_types.items():
            if kind not in get_args(FeatureType):
                raise InvalidDataError(
                    f"`feature_types` gives {show(kind)} for {show(name)}. "
                    f"Use one of {', '.join(get_args(FeatureType))}."
                )

    @classmethod
    def of(cls, request: BaseModel) -> Self:
        """Those that a validated request gives."""
        given = request.model_fields_set & cls.__dataclass_fields__.keys()
        return cls(**{name: getattr(request, name) for name in given})

    @property
    def role_columns(self) -> dict[str, str]:
        """The id, group, time and weight columns that are given, by the name of their option."""
        return {role: name for role in ROLES if (name := getattr(self, role))}


@cache
def reading_options(*scopes: Scope) -> type[Strict]:
    """These `FileOptions` as a request's fields."""
    hints = get_type_hints(FileOptions)
    declared: dict[str, Any] = {}
    for each in fields(FileOptions):
        if each.metadata["scope"] in scopes:
            hint, default = hints[each.name], {} if each.default is MISSING else each.default
            # Otherwise a list would not do for a tuple.
            lax = Field(strict=False) if default == () else Field()
            described = Field(default, description=each.metadata["description"])
            declared[each.name] = Annotated[hint, lax], described
    return create_model("ReadingOptions", __base__=Strict, **declared)


# Training


class RuleSpec(Strict):
    """Which label sets are possible. Every answer obeys these rules."""

    implies: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field(
        default_factory=list,
        max_length=100_000,
        description='Pairs such as ["child", "parent"]: a set with the first label has the second.',
    )
    exclusive: list[Annotated[list[str], Field(min_length=2)]] = Field(
        default_factory=list,
        max_length=10_000,
        description="Groups of labels, of which a set has at most one.",
    )
    min_labels: int | None = Field(default=None, ge=0, description="The fewest labels in a set.")
    max_labels: int | None = Field(
        default=None, ge=1, description="The most labels in a set, implied ones included."
    )
    hierarchy_separator: str | None = Field(
        default=None, min_length=1, description='With "/", the label a/b implies the label a.'
    )


def _algorithms() -> Mapping[str, type["Estimator"]]:
    from core.registry import ALGORITHMS

    return ALGORITHMS


def _known_algorithm(name: str) -> str:
    if name not in _algorithms():
        raise ValueError(f"must be one of {', '.join(_algorithms())}")
    return name


Algorithm = Annotated[
    str,
    AfterValidator(_known_algorithm),
    Field(json_schema_extra=lambda schema: schema.update(enum=list(_algorithms()))),
]


class Recipe(Strict):
    algorithm: Algorithm = Field(default="auto", description="The default picks its own settings.")
    params: dict[str, Any] = Field(
        default_factory=dict,
        description="The algorithm's own parameters. An unknown key is an error.",
    )

    def completed(self) -> "Recipe":
        """Check the parameters and spell out their defaults, which a later release may change."""
        given = {name: value for name, value in self.params.items() if value is not None}
        params = validate(params_model(self.algorithm), given, at="params")
        return Recipe(algorithm=self.algorithm, params=params.model_dump())

    @property
    def fine_tunes(self) -> bool:
        return bool(self.params.get("fine_tune"))

    def estimator(self, seed: int, **more: Any) -> "Estimator":
        params = {name: value for name, value in self.params.items() if name != "fine_tune"}
        return _algorithms()[self.algorithm](seed=seed, **params, **more)


@cache
def params_model(algorithm: str) -> type[Strict]:
    """An estimator's parameters as a request's fields."""
    estimator = _algorithms()[algorithm]
    hints = get_type_hints(estimator)
    declared: dict[str, Any] = {
        each.name: (hints[each.name], Field(each.default, **each.metadata))
        for each in fields(estimator)
        if each.name != "seed"
    }
    if algorithm == "auto":  # The library's own, as the core knows no encoder.
        about = "With an `encoder`: also train it on these rows. Needs the extra `tuning`."
        declared["fine_tune"] = bool, Field(False, description=about, exclude_if=not_)
    description = f"The params of `{algorithm}`. {getdoc(estimator)}"
    name = algorithm.title().replace("_", "") + "Params"
    return create_model(name, __base__=Strict, __doc__=description, **declared)


class LearningOptions(Strict):
    seed: int = Field(default=0, ge=0, le=2**32 - 1, description="Seeds all randomness.")
    rules: RuleSpec | None = Field(
        default=None, description='Which sets of labels are possible, as in {"max_labels": 3}.'
    )
    encoder: str | None = Field(
        default=None,
        description='A pretrained text encoder, such as "default". A server offers only its own.',
    )


class FitOptions(LearningOptions, Recipe):
    pass


# Predicting

KnownLabels = list[dict[str, Annotated[bool, Field(strict=False)]] | None]
_Share = Annotated[float, Field(gt=0, lt=1)]


class ScoreOptions(Strict):
    objective: Objective = Field(
        default="exact_match",
        description="The score for which each set is chosen; exact_match gives the most "
        "probable set.",
    )


class PredictOptions(ScoreOptions):
    top_k: int = Field(
        default=1,
        ge=1,
        le=1000,
        description="List this many of the most probable sets: the answer, and its alternatives.",
    )
    marginals: bool = Field(default=False, description="Also give each label's own probability.")
    allow_empty: bool | None = Field(
        default=None,
        description="Whether a row may have no label. By default: whether any training row "
        "had none.",
    )
    known_labels: KnownLabels | None = Field(
        default=None,
        description="For each row, the labels that are confirmed (true) or rejected (false).",
    )
    explain: bool = Field(
        default=False,
        description="Also give the features and labels that weigh most for and against "
        "each predicted label.",
    )
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        default=None,
        description="Answer with the labels whose own probability reaches their threshold: "
        "0.5 unless named.",
    )
    top_labels: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="Also rank this many single labels by their own probability."
    )
    accept: _Share | None = Field(
        default=None,
        description="Mark rows as accepted, so that at least this share of those have "
        "exactly the right set.",
    )
    coverage: _Share | None = Field(
        default=None,
        description="Also give sure and possible labels, which bound the true set for this "
        "share of rows.",
    )
    precision: _Share | None = Field(
        default=None,
        description="Also give applied labels, so that at least this share of all of those "
        "are right.",
    )


# Options as text

Shape = Literal["value", "names", "mapping", "document", "file"]


def plain_type(annotation: Any) -> Any:
    """Without None and constraints."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return plain_type(get_args(annotation)[0])
    return annotation


def shape_of(annotation: Any) -> Shape:
    """How a form or the command gives such a field: repeated names, JSON, a file or one value."""
    kind = plain_type(annotation)
    origin = get_origin(kind) or kind
    if origin is tuple:
        return "names"
    if origin in (dict, Mapping):
        return "mapping"
    if origin is list or (isinstance(origin, type) and issubclass(origin, BaseModel)):
        return "document"
    return "file" if origin is bytes else "value"
