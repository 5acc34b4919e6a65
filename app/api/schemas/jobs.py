"""The requests that start jobs, each as a JSON body and as a form."""

from app.api.schemas.rows import LabelledRows, Upload
from app.services.sources import Source, StoredDataset
from app.services.tasks.audit import AuditOptions
from app.services.tasks.drift import DriftOptions
from app.services.tasks.evaluation import EvaluateOptions
from app.services.tasks.training import TrainOptions
from labelset.errors import RequestError
from labelset.names import DatasetText
from labelset.validation import Strict


class _OrDataset(Strict):
    dataset: DatasetText | None = None
    """In place of rows: a stored dataset, as `name` or `name@revision`."""


class JobBody(_OrDataset, LabelledRows):
    def source(self) -> Source:
        if self.dataset is None:
            return self.sent()
        _check_unused(self, "features", "sparse_features", "feature_names", "labels", "label_names")
        return StoredDataset(self.dataset, self.sent().options)


class JobForm(_OrDataset, Upload):
    def source(self) -> Source:
        if self.dataset is None:
            return self.sent()
        _check_unused(self, "file", "label_columns", "labels_xml")
        return StoredDataset(self.dataset, self.options)


def _check_unused(request: Strict, *names: str) -> None:
    for name in (*names, "label_values"):
        if getattr(request, name):
            raise RequestError(f"A dataset has its own rows and labels. Leave {name} out.")


class TrainBody(JobBody, TrainOptions):
    pass


class TrainForm(JobForm, TrainOptions):
    pass


class EvaluateBody(JobBody, EvaluateOptions):
    pass


class EvaluateForm(JobForm, EvaluateOptions):
    pass


class AuditBody(JobBody, AuditOptions):
    pass


class AuditForm(JobForm, AuditOptions):
    pass


class DriftBody(JobBody, DriftOptions):
    pass


class DriftForm(JobForm, DriftOptions):
    pass


class CalibrationBody(JobBody):
    pass


class CalibrationForm(JobForm):
    pass
