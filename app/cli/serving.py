"""The verbs that run the service."""

import json
import os
import socket
from contextlib import ExitStack
from functools import partial
from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from app.api.siblings import Siblings, bind
from app.cli.console import fail
from app.processes import Supervisor, python_command

if TYPE_CHECKING:
    from app.settings import Settings

# No option has a default here: `Settings` fills each from the environment, or else its own.
Store = Annotated[
    str | None,
    Option(
        help="A folder for models and jobs, or s3://bucket/prefix.", show_default="models_store"
    ),
]
DatabaseUrl = Annotated[
    str | None, Option(help="The job database.", show_default="SQLite inside the store")
]


def serve(
    host: Annotated[
        str | None, Option(help="The address to bind.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, Option(help="0 picks a free one.", show_default="8000")] = None,
    store: Store = None,
    database_url: DatabaseUrl = None,
    workers: Annotated[
        int | None, Option(help="Worker processes; 0 is the API alone.", show_default="1")
    ] = None,
    processes: Annotated[
        int | None, Option(help="API processes that share the port.", show_default="1")
    ] = None,
    root_path: Annotated[
        str | None, Option(help="The path prefix under which a proxy serves the API.")
    ] = None,
    demo: Annotated[
        bool | None, Option("--demo", help="First train a model named demo on generated data.")
    ] = None,
    allow_anonymous: Annotated[
        bool | None, Option("--allow-anonymous", help="Bind beyond loopback even with no keys.")
    ] = None,
) -> None:
    """Serve the API, with supervised workers. Each option is also a LABELSET_* variable."""
    settings = _prepare(
        host=host,
        port=port,
        store=store,
        database_url=database_url,
        workers=workers,
        processes=processes,
        root_path=root_path,
        demo=demo,
        allow_anonymous=allow_anonymous,
    )
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(settings))
        os.environ.update(_inherited(settings, listener))
        command = python_command("app", "worker", "--supervised")
        stack.enter_context(Supervisor("a worker", command, settings.workers))
        if settings.processes > 1:
            stack.enter_context(Siblings.create())

        from app.api.runtime import Service
        from app.api.server import run
        from app.services.demo import PREDICTION, train_demo

        service = Service(settings)
        if settings.demo:
            train_demo(service.workspace)
        command = python_command("app.api.server")
        others = stack.enter_context(Supervisor("an API process", command, settings.processes - 1))
        greeting = _greeting(settings, listener, PREDICTION if settings.demo else None)
        run(service, listener, partial(print, greeting, flush=True), others.stop)


def worker(
    store: Store = None,
    database_url: DatabaseUrl = None,
    supervised: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run one worker, for deployments that keep them apart from the API."""
    settings = _prepare(store=store, database_url=database_url)
    from app.jobs.worker import Worker
    from app.services.tasks import OpenTask

    Worker(settings, OpenTask).serve(supervised)


def _prepare(**options: Any) -> "Settings":
    from pydantic import ValidationError

    from app import logs
    from app.settings import PREFIX, Settings
    from app.store.layout import open_store

    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
        open_store(settings).check()
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        fail(f"{name} ({PREFIX}{name.upper()}): {fault['msg'].removeprefix('Value error, ')}.")
    except OSError as error:
        fail(f"Cannot write to the store: {error}. Choose another folder with --store.")
    logs.configure(settings.log_level)
    return settings


def _bind(settings: "Settings") -> socket.socket:
    """Claim the port at once, to fail early, but refuse connections until the API is ready."""
    try:
        listener = bind(settings.host, settings.port)
    except OSError as error:
        fail(
            f"Cannot bind {settings.host} port {settings.port}: {error.strerror}. "
            "Choose another with --host or --port."
        )
    is_private = ip_address(listener.getsockname()[0]).is_loopback
    if not (is_private or settings.has_keys or settings.allow_anonymous):
        fail(
            f"Anyone who can reach {settings.host} could train and delete models. Set "
            "LABELSET_API_KEYS, or accept that with --allow-anonymous."
        )
    return listener


def _inherited(settings: "Settings", listener: socket.socket) -> dict[str, str]:
    """The command's options as variables, from which its child processes read their settings."""
    from app.settings import PREFIX

    names = ("store", "workers", "processes", "root_path", "allow_anonymous")
    values = {name: getattr(settings, name) for name in names}
    values["host"], values["port"] = listener.getsockname()[:2]
    if settings.database_url is not None:
        values["database_url"] = settings.database_url.get_secret_value()
    return {f"{PREFIX}{name.upper()}": str(value) for name, value in values.items()}


def _greeting(settings: "Settings", listener: socket.socket, example: object) -> str:
    address, port = listener.getsockname()[:2]
    host = "localhost" if ip_address(address).is_unspecified else address
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"labelset is serving at {url} - explore it at {url}/docs"]
    if example is not None:
        key = ' -H "Authorization: Bearer $KEY"' if settings.has_keys else ""
        request = f"curl {url}/predict{key} -H 'Content-Type: application/json'"
        lines += ["Try the demo model:", f"  {request} -d '{json.dumps(example)}'"]
    return "\n".join(lines)
