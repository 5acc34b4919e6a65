"""Sending requests, from a client light enough not to be what is measured."""

import selectors
import socket
import time
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import cycle
from typing import NamedTuple

import numpy as np
import psutil

from core.arrays import Floats


class Address(NamedTuple):
    port: int
    pid: int


class Target:
    """One route of one server, and the requests that it is sent in rotation."""

    def __init__(
        self, address: Address, path: str, bodies: Iterable[bytes], seconds: float, header: str = ""
    ) -> None:
        self._address, self._seconds = address, seconds
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        head += f"{header or 'Content-Type: application/json'}\r\n"
        self._requests = [f"{head}Content-Length: {len(b)}\r\n\r\n".encode() + b for b in bodies]

    def latencies(self, seconds: float, connections: int = 1) -> Floats:
        """Each connection keeps one request in flight."""
        requests, taken, end = cycle(self._requests), [], time.monotonic() + seconds
        with ExitStack() as stack, selectors.DefaultSelector() as selector:
            sent = {}
            for _ in range(connections):
                link = socket.create_connection(("127.0.0.1", self._address.port))
                selector.register(stack.enter_context(link), selectors.EVENT_READ, link)
                sent[link] = _send(link, next(requests))
            while sent:
                for key, _ in selector.select():
                    _receive(key.data)
                    taken.append(time.perf_counter() - sent.pop(key.data))
                    if time.monotonic() < end:
                        sent[key.data] = _send(key.data, next(requests))
        return np.array(taken)

    def measure(self, connections: int = 1) -> tuple[float, float, float]:
        """Requests a second, CPU seconds for each in all the server's processes, and the median."""
        start, before = time.perf_counter(), self._cpu()
        taken = self.latencies(self._seconds, connections)
        rate = len(taken) / (time.perf_counter() - start)
        return rate, (self._cpu() - before) / len(taken), float(np.median(taken))

    def p99(self) -> float:
        return float(np.quantile(self.latencies(3 * self._seconds), 0.99))

    def _cpu(self) -> float:
        server = psutil.Process(self._address.pid)
        return sum(sum(p.cpu_times()[:2]) for p in (server, *server.children(recursive=True)))


def _send(link: socket.socket, request: bytes) -> float:
    sent = time.perf_counter()
    link.sendall(request)
    return sent


def _receive(link: socket.socket) -> None:
    head, _, body = link.recv(1 << 16).partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(head + body)
    declared = head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]
    received, tail = len(body), body
    while received < int(declared) if declared else not tail.endswith(b"\r\n0\r\n\r\n"):
        chunk = link.recv(1 << 20)
        if not chunk:
            raise ConnectionError("The server hung up.")
        received, tail = received + len(chunk), tail[-8:] + chunk[-8:]
