"""Following jobs."""

from typing import Annotated

from typer import Argument, Option

import labelset
from app.cli import display
from app.cli.console import fail, note, print_json, warn
from app.cli.options import Address, AsJson
from labelset.replies import Document, JobReply


def jobs(
    job: Annotated[str | None, Argument(help="Follow this job to its end.")] = None,
    *,
    cancel: Annotated[bool, Option("--cancel", help="Cancel the job instead.")] = False,
    forget: Annotated[bool, Option("--forget", help="Remove an ended job's record.")] = False,
    limit: Annotated[int, Option(help="How many of the newest to list.")] = 20,
    as_json: AsJson = False,
    address: Address,
) -> None:
    """List the jobs, or follow, cancel or forget one."""
    client = address.client()
    if job is None and cancel:
        fail("Name the job to cancel: labelset jobs JOB --cancel")
    if forget:
        if job is None or cancel:
            fail("Name one ended job to forget: labelset jobs JOB --forget")
        client.forget(job)
        print(f"Forgot the job {job}.")
        return
    if job is not None and not cancel:
        follow(client, client.job(job), as_json)
        return
    found: Document = client.job_page(limit) if job is None else dict(client.cancel(job))
    if as_json:
        print_json(found)
    else:
        display.show_jobs(found.get("items", [found]))


def follow(client: "labelset.Client", job: JobReply, as_json: bool) -> JobReply:
    """Show how a job's rows were read, wait for it, and show its result."""
    if not as_json:
        display.show_data(job["data"])
    warn(*job["warnings"])
    try:
        ended = client.wait(job)
    except KeyboardInterrupt:
        note(f"The job goes on. To stop it: labelset jobs {job['id']} --cancel")
        raise
    except labelset.JobError:
        if as_json:
            print_json(client.job(job))
        raise
    warn(*(warning for warning in ended["warnings"] if warning not in job["warnings"]))
    (print_json if as_json else display.show_result)(ended)
    return ended
