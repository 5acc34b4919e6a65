"""Pages for people. A browser gives its key as the password of HTTP Basic."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse

from app.api import handlers, problems
from app.api.access import may_manage
from app.api.parameters import TheService
from app.api.routes.datasets import DatasetName
from app.api.routes.models import Cursor, Ref
from app.api.runtime import Service
from app.errors import DatabaseUnavailableError, ModelNotFoundError
from app.pages import datasets as dataset_views
from app.pages import views
from app.pages.rendering import HtmlPage, explorer
from app.services.datasets import describe_dataset, list_datasets, list_revisions
from app.services.jobs import Job
from app.services.models import list_models
from app.services.tasks import AuditResult
from labelset.errors import DamagedFileError, RequestError

router = APIRouter(
    tags=["Pages"],
    default_response_class=HTMLResponse,
    responses=problems.USUAL,
)

_KEYED = [Depends(may_manage)]
_PAGE_SIZE = 100
_LATEST_JOBS, _JOBS_SEARCHED = 25, 200
_DATABASE_SECONDS = 5.0


@router.get("/", dependencies=_KEYED)
async def overview(service: TheService, cursor: Cursor = None) -> HTMLResponse:
    """A form to start labelling a file, and the models, datasets and latest jobs."""
    jobs = None
    with suppress(DatabaseUnavailableError):
        jobs, _ = await service.list_jobs(_LATEST_JOBS, seconds=_DATABASE_SECONDS)
    catalog = service.workspace.store.models
    models, rest = await asyncio.to_thread(list_models, catalog, _PAGE_SIZE, cursor)
    datasets, more = await asyncio.to_thread(list_datasets, service.workspace, _PAGE_SIZE, None)
    facts = models, rest, jobs, datasets, more is not None, service.settings.encoders
    return _respond(await asyncio.to_thread(views.overview, *facts))


@router.get("/docs", include_in_schema=False)
def docs() -> HTMLResponse:
    return HTMLResponse(explorer())


@router.get("/jobs/{id}/report", dependencies=_KEYED)
async def job_report(service: TheService, id: str) -> HTMLResponse:
    """A job's progress, and then its scores, ranking, comparison, suspect rows or drift."""
    job = await service.get_job(id)
    has_model = await asyncio.to_thread(_has_model, service, job)
    return _respond(await asyncio.to_thread(views.job_report, job, has_model))


@router.get("/models/{ref}/report", dependencies=_KEYED)
def report(service: TheService, ref: Ref) -> HTMLResponse:
    """One self-contained page: held-out scores, confidence, and what the model learned."""
    loaded = service.workspace.cache.current(ref)
    name, version = loaded.version
    aliases = service.workspace.store.models.index(name).aliases
    return _respond(views.report(loaded, [a for a in sorted(aliases) if aliases[a] == version]))


@router.get("/datasets/{name}/report", dependencies=_KEYED)
async def dataset_report(service: TheService, name: DatasetName) -> HTMLResponse:
    """A dataset's labels, counts, learning curve, models and revisions, and ways to change them."""
    progress, jobs = await service.run(handlers.progress, name), None
    with suppress(DatabaseUnavailableError):
        jobs, _ = await service.list_jobs(_JOBS_SEARCHED, seconds=_DATABASE_SECONDS)

    def page() -> HtmlPage:
        own = jobs and [job for job in jobs if _belongs_to(name, job, service)]
        dataset = describe_dataset(service.workspace, name)
        revisions = list_revisions(service.workspace, name)
        return dataset_views.dataset_report(dataset, progress, revisions, own)

    return _respond(await asyncio.to_thread(page))


@router.get("/datasets/{name}/labelling", dependencies=_KEYED)
async def labelling(
    service: TheService,
    name: DatasetName,
    label: Annotated[str | None, Query(description="Ask about this label alone.")] = None,
    audit: Annotated[str | None, Query(description="Review the suspects of this job.")] = None,
) -> HTMLResponse:
    """Label a dataset's rows one at a time."""
    suspects = None
    if audit is not None:
        job = await service.get_job(audit)
        if not (isinstance(job.result, AuditResult) and job.dataset and job.dataset.name == name):
            raise RequestError(f"Job {job.id} is not a finished audit of the dataset {name!r}.")
        suspects, label = job.result.suspects, None
    progress = await service.run(handlers.progress, name)
    dataset = await asyncio.to_thread(describe_dataset, service.workspace, name)
    page = await asyncio.to_thread(dataset_views.labelling, dataset, progress, label, suspects)
    return _respond(page)


def _has_model(service: Service, job: Job) -> bool:
    """A job outlives its model."""
    with suppress(ModelNotFoundError, DamagedFileError):
        if job.model:
            return (
                job.model.version in service.workspace.store.models.index(job.model.name).versions
            )
    return False


def _belongs_to(dataset: str, job: Job, service: Service) -> bool:
    """The audits of a dataset, and the trainings on it whose model exists or is yet to come."""
    if job.dataset is None or job.dataset.name != dataset or job.kind not in ("train", "audit"):
        return False
    return job.model is None or _has_model(service, job)


def _respond(page: HtmlPage) -> HTMLResponse:
    return HTMLResponse(page.html, headers=page.headers)
