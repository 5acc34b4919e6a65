"""POST /predict."""

from fastapi import APIRouter, Depends, Request, Response

from app.api import problems
from app.api.access import may_predict
from app.api.codecs import Codec, CsvCodec
from app.api.dispatcher import respond
from app.api.openapi import request_body
from app.api.routing import preferred
from app.api.schemas import PredictBody, PredictForm, Predictions

router = APIRouter(tags=["Prediction"], responses=problems.USUAL)

_JSON, _CSV = Codec(), CsvCodec()


@router.post(
    "/predict",
    dependencies=[Depends(may_predict)],
    responses={
        200: {"model": Predictions, "content": {"text/csv": {"schema": {"type": "string"}}}}
    },
    openapi_extra=request_body(PredictBody, form=PredictForm),
)
async def predict(request: Request) -> Response:
    """The best set of labels for each row, from JSON or a file. `Accept: text/csv` gives CSV."""
    wants_csv = preferred(request, _JSON.media_type, _CSV.media_type) == _CSV.media_type
    return await respond(request, _CSV if wants_csv else _JSON)
