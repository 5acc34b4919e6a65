"""The requests that start jobs, each as a JSON body and as a form."""

from app.api.schemas.rows import LabelledRows, Rows, Upload
from app.services.tasks.audit import AuditOptions
from app.services.tasks.drift import DriftOptions
from app.services.tasks.evaluation import EvaluateOptions
from app.services.tasks.training import TrainOptions


class TrainBody(LabelledRows, TrainOptions):
    pass


class TrainForm(Upload, TrainOptions):
    pass


class EvaluateBody(LabelledRows, EvaluateOptions):
    pass


class EvaluateForm(Upload, EvaluateOptions):
    pass


class AuditBody(LabelledRows, AuditOptions):
    pass


class AuditForm(Upload, AuditOptions):
    pass


class DriftBody(Rows, DriftOptions):
    pass


class DriftForm(Upload, DriftOptions):
    pass


class CalibrationBody(LabelledRows):
    pass


class CalibrationForm(Upload):
    pass
