import orjson
import pytest

from app.api.intake.payload import Payload
from app.jobs.queue import JobQueue
from app.jobs.run import Run
from app.services.staging import staged_spool
from app.services.training import order_training
from app.serving.workspace import Workspace
from app.settings import Settings
from tests.service.support import QUICK


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(Settings(store=tmp_path / "store", database_url=None))


@pytest.fixture
def queue(workspace):
    queue = JobQueue(workspace.settings, workspace.store)
    yield queue
    queue.close()


@pytest.fixture
def attempt(workspace, queue, tmp_path):
    """Submits a job, and makes a new attempt at it with each call, as workers would."""
    payload = Payload(orjson.dumps({"name": "model", **QUICK}), tmp_path / "request")
    order = order_training(workspace, payload)
    job = queue.submit(order, staged_spool(payload))
    return lambda: Run(job.id, order, workspace, queue)
