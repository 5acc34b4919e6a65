"""POST /predict. The classes here only document the reply, which is built straight from arrays."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from app.api import problems
from app.api.access import may_predict
from app.api.intake.bodies import receive
from app.api.openapi import request_body
from app.api.wire.native import Codec
from app.api.wire.spreadsheet import CsvCodec
from app.services import demo
from app.services.explanation import Explanation
from app.services.jobs import ModelId
from app.services.prediction import PredictBody, PredictForm

router = APIRouter(tags=["Prediction"], responses=problems.USUAL)

_JSON, _CSV = Codec(), CsvCodec()


class LabelSet(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    labels: list[str]
    """Names, in the order of the training data."""
    probability: float
    """The joint probability of exactly this set, given the row and its known labels."""
    log_probability: float | None
    """null where the probability is 0."""


class Prediction(LabelSet):
    exact: bool
    """True only when the answer is proven optimal under the model."""
    estimated: list[str]
    """The fields of this answer that come from sampling."""
    log_joint: float | None = None
    """Generative models only: log P(x, y), with x as binarized."""
    confidence: float | None = None
    """Models with held-out scores: the calibrated chance that the set is entirely right."""
    alternatives: list[LabelSet] = Field(default_factory=list)
    """The `top_k - 1` most probable other sets found, best first."""
    marginals: dict[str, float] = Field(default_factory=dict)
    identifiers: dict[str, str] = Field(default_factory=dict)
    """The row's text in the `keep_columns` of a file."""
    explanation: Explanation | None = None
    """With `explain`: why the answer has each of its labels."""


class Predictions(BaseModel):
    model: ModelId
    allow_empty: bool
    warnings: list[str]
    predictions: list[Prediction]


@router.post(
    "/predict",
    dependencies=[Depends(may_predict)],
    responses={
        200: {"model": Predictions, "content": {"text/csv": {"schema": {"type": "string"}}}}
    },
    openapi_extra=request_body(PredictBody, demo.PREDICTION, PredictForm),
)
async def predict(request: Request) -> Response:
    """The best set of labels for each row, from JSON or a file. `Accept: text/csv` gives CSV."""
    return await respond(request, _CSV if _prefers_csv(request) else _JSON)


async def shortcut(request: Request) -> Response:
    """The route with its dependency, for the gateway to call directly."""
    request.app.state.access.require(request, "predict")
    return await predict(request)


async def respond(request: Request, codec: Codec) -> Response:
    state = request.app.state
    payload = await receive(request, state.service)
    # Once the body has been read, the only message left to receive is that the client has gone.
    body, headers, rows = await state.service.predictor.predict(payload, codec, request.receive)
    state.metrics.rows.inc(rows)
    kind = Response if isinstance(body, bytes) else StreamingResponse
    return kind(body, headers=headers, media_type=codec.media_type)


def _prefers_csv(request: Request) -> bool:
    accept = dict(request.scope["headers"]).get(b"accept", b"").lower()
    return b"text/csv" in accept.partition(b"application/json")[0]
