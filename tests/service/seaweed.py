"""An S3-compatible server of the tests' own, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.service.processes import eventually

BUCKET = "labelset"
_KEY, _SECRET = "tests", "not-a-secret"
_PORTS = [
    f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def find_weed():
    return shutil.which("weed") or shutil.which("weed", path="/opt/seaweedfs/bin")


def bucket_settings(bucket, database):
    return {"store": f"s3://{BUCKET}/store", "database_url": database.url, **bucket.variables}


class Seaweed:
    def __init__(self, program):
        self._program, self._folder = program, Path(tempfile.mkdtemp(prefix="labelset-seaweed-"))
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self._ports = dict(zip(_PORTS, (p.getsockname()[1] for p in probes), strict=True))
        self._endpoint = f"http://127.0.0.1:{self._ports['-s3.port']}"
        # All explicit, or a client would look for credentials on the network.
        self.variables = {
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }

    def __enter__(self):
        credentials = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(self._program, "server", "-ip=127.0.0.1", "-master.telemetry=false", "-dir=."),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.peers=none"),
            *("-volume.max=30", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=256"),
            *(f"{option}={port}" for option, port in self._ports.items()),
        ]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env={"HOME": self._folder}, stdout=log, stderr=log
            )
        try:
            eventually(self._is_ready, "SeaweedFS")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
        for option, port in self._ports.items():  # it has no option to keep these elsewhere
            part = option.removeprefix("-").partition(".")[0]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def client(self, prefix=None):
        return S3Store(
            BUCKET,
            prefix=prefix,
            aws_endpoint_url_s3=self._endpoint,
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            region="us-east-1",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def keys(self, prefix):
        return [blob["path"] for blob in self.client().list(prefix).collect()]

    def freeze(self):
        os.kill(self._process.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self._process.pid, signal.SIGCONT)

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(httpx.TransportError, BaseError, FileNotFoundError):
            # To its file server, a bucket is a folder.
            folder = f"http://127.0.0.1:{self._ports['-filer.port']}/buckets/{BUCKET}/"
            httpx.post(folder, trust_env=False)
            # After the first write, a new server holds the next one back for some seconds.
            return all(self.client().put(f"ready/{number}", b"yes") for number in range(2))
