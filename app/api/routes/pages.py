"""Pages for people. A browser gives its key as the password of HTTP Basic."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Depends
from fastapi.responses import HTMLResponse

from app.api import problems
from app.api.access import may_manage
from app.api.parameters import TheService
from app.api.routes.models import Cursor, Ref
from app.errors import DatabaseUnavailableError, ModelNotFoundError
from app.pages import views
from app.pages.rendering import Page, explorer
from app.services.datasets import list_datasets
from app.services.models import list_models
from labelset.errors import DamagedFileError

router = APIRouter(
    tags=["Pages"],
    default_response_class=HTMLResponse,
    responses=problems.USUAL,
)

_KEYED = [Depends(may_manage)]
_PAGE_SIZE = 100
_LATEST_JOBS = 25
_DATABASE_SECONDS = 5.0


@router.get("/", dependencies=_KEYED)
async def overview(service: TheService, cursor: Cursor = None) -> HTMLResponse:
    """Models, with links to their reports, datasets, and the latest jobs."""
    jobs = None
    with suppress(DatabaseUnavailableError):
        jobs, _ = await service.list_jobs(_LATEST_JOBS, seconds=_DATABASE_SECONDS)
    catalog = service.workspace.store.models
    models, rest = await asyncio.to_thread(list_models, catalog, _PAGE_SIZE, cursor)
    datasets, more = await asyncio.to_thread(list_datasets, service.workspace, _PAGE_SIZE, None)
    page = await asyncio.to_thread(views.overview, models, rest, jobs, datasets, more is not None)
    return _respond(page)


@router.get("/docs", include_in_schema=False)
def docs() -> HTMLResponse:
    return HTMLResponse(explorer())


@router.get("/jobs/{id}/report", dependencies=_KEYED)
async def job_report(service: TheService, id: str) -> HTMLResponse:
    """A job's progress, and then its scores, ranking, comparison, suspect rows or drift."""
    job = await service.get_job(id)
    has_model = False
    if job.model:
        with suppress(ModelNotFoundError, DamagedFileError):
            index = await asyncio.to_thread(service.workspace.store.models.index, job.model.name)
            has_model = job.model.version in index.versions
    return _respond(await asyncio.to_thread(views.job_report, job, has_model))


@router.get("/models/{ref}/report", dependencies=_KEYED)
def report(service: TheService, ref: Ref) -> HTMLResponse:
    """One self-contained page: held-out scores, confidence, and what the model learned."""
    loaded = service.workspace.cache.current(ref)
    name, version = loaded.version
    aliases = service.workspace.store.models.index(name).aliases
    return _respond(views.report(loaded, [a for a in sorted(aliases) if aliases[a] == version]))


def _respond(page: Page) -> HTMLResponse:
    return HTMLResponse(page.html, headers=page.headers)
