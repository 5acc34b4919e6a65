"""The request that adds rows to a dataset, as a JSON body and as a form."""

from app.api.schemas.rows import LabelledRows, Upload


class RowsBody(LabelledRows):
    pass


class RowsForm(Upload):
    pass
