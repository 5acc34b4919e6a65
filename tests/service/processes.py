"""The service as real processes on loopback, for tests and for the kill benchmark."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

COMMAND = str(Path(sys.executable).with_name("labelset"))
PATIENCE_SECONDS = 120


def eventually(condition, what="the condition"):
    """The first true value of `condition()`. The patience is only there so that nothing hangs."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**settings):
    """A name in capitals is a variable as it stands; any other is one of our settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("LABELSET_", "AWS_"))}
    settings = {"low_priority": False, **settings}  # or a worker starves beside other tests
    return inherited | {
        name if name.isupper() else f"LABELSET_{name.upper()}": str(value)
        for name, value in settings.items()
    }


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    """A command in a process group of its own, whose output is kept in a file."""

    def __init__(self, command, log, **settings):
        self._command, self._log, self._settings = command, log, settings
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=environment(**self._settings),
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def logged(self, message):
        lines = [line for line in self.output.splitlines() if line[:1] + line[-1:] == "{}"]
        return [entry for entry in map(json.loads, lines) if entry["message"] == message]

    def children(self, word=""):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if word in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def revive(self):
        """Start a killed worker again, for the tests that come later."""
        before = len(self.logged("worker ready"))
        self.start()
        eventually(lambda: len(self.logged("worker ready")) > before, "the worker")

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        """kill -9 of the program and everything that it started."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Server(Program):
    def __init__(self, command, log, **settings):
        self.store, self.port = Path(settings["store"]), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False)
        super().__init__(command, log, port=self.port, **settings)

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.output
            with suppress(httpx.TransportError):
                return self.http.get("/readyz").is_success

        eventually(answers, "the server")
        return self

    def restart(self):
        self.kill()
        self.start()
        self.ready()

    def worker(self):
        return eventually(lambda: self.children("worker"), "a worker")[0]

    def submit(self, route="/train", **body):
        response = self.http.post(route, json=body, params={"wait": 0})
        assert response.is_success, response.text
        return response.json()

    def job(self, job, wait=0):
        return self.http.get(f"/jobs/{job['id']}", params={"wait": wait}).raise_for_status().json()

    def finish(self, job):
        return self.job(job, wait=PATIENCE_SECONDS - 10)

    def under_way(self, job, beyond=0):
        """The job once it reports progress."""

        def progressed():
            seen = self.job(job)
            assert seen["status"] in ("queued", "running"), seen
            return seen if seen["progress"]["done"] > beyond else None

        return eventually(progressed, "progress")

    def train(self, name, **body):
        job = self.finish(self.submit(name=name, **body))
        assert job["status"] == "succeeded", job
        return job

    def predict(self, model, features, **query):
        response = self.http.post("/predict", json={"model": model, "features": features, **query})
        assert response.status_code == 200, response.text
        return response.json()

    def describe(self, model):
        return self.http.get(f"/models/{model}").raise_for_status().json()

    def leftovers(self):
        """Files of jobs and requests, none of which should outlast them."""
        return [*self.store.glob("spool/*"), *self.store.glob("scratch/*/*")]


class Deployment:
    """Programs that share one store, and are all killed at the end."""

    def __init__(self, folder, **settings):
        self._folder, self._programs = folder, []
        self.store = folder / "store"
        self.settings = {"store": self.store, **settings}

    def server(self, command=(COMMAND, "serve"), **settings):
        return self._start(Server, command, settings).ready()

    def worker(self, command=(COMMAND, "worker"), **settings):
        return self._start(Program, command, settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for program in self._programs:
            program.kill()
            if isinstance(program, Server):
                program.http.close()

    def _start(self, kind, command, settings):
        log = self._folder / f"{len(self._programs)}.log"
        self._programs.append(kind(command, log, **self.settings | settings))
        return self._programs[-1]
