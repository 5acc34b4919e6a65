"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from tests.service.processes import free_port


def find_programs():
    on_path = shutil.which("pg_ctl")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    return found[-1].parent if found else None


PASSWORD = "p@ss/w:rd%"


class Postgres:
    def __init__(self, programs):
        self._programs, self._port = programs, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="labelset-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self.address = f"127.0.0.1:{self._port}"
        self.url = f"postgresql://labelset:{quote(PASSWORD, safe='')}@{self.address}/labelset"

    def __enter__(self):
        with tempfile.NamedTemporaryFile("w", buffering=1) as password:
            password.write(f"{PASSWORD}\n")
            Path(password.name).chmod(0o644)
            login = ["--username=labelset", "--auth=password", f"--pwfile={password.name}"]
            self._run("initdb", *login, "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder} -F"
        self._run("pg_ctl", "start", "--options", options, "--log", self._folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def frozen(self):
        """Connections stay open, but nothing answers."""
        server = psutil.Process(int((self._folder / "postmaster.pid").read_text().split()[0]))
        server.suspend()
        processes = server.children()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in (*processes, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._folder, *arguments]
        environment = {**os.environ, "LC_ALL": "C"}
        subprocess.run(
            command,
            user=self._user,
            cwd="/",
            env=environment,
            check=True,
            stdout=subprocess.DEVNULL,
        )
