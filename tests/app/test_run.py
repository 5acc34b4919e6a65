"""The moments of a job that a real kill or cancellation would hit only by luck."""

import os
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from app.errors import DatabaseUnavailableError
from app.jobs.queue import JobQueue, WorkerQueue, spooling_lock
from app.jobs.run import Assignment, Run
from app.jobs.tasks import Submission, TaskPlan, TaskResult
from app.serving.workspace import Workspace
from app.settings import Settings
from app.store.locks import Scratch, sweep_scratch
from core.state import State
from labelset.errors import InvalidDataError
from labelset.model_file import ModelFile
from tests.conftest import ROOT


class Killed(BaseException):
    pass


class Squares:
    """Sums the squares of its parts' numbers, and publishes a recorded model."""

    plan = TaskPlan(parts=3)

    def __init__(self):
        self.ran = []

    def run_part(self, part, monitor):
        self.ran.append(part)
        return State(part**2, {})

    def finish(self, parts, monitor):
        model = ModelFile.read(ROOT / "tests/fixtures/models/br.safetensors")
        return TaskResult({"sum": sum(part.document for part in parts)}, model)


class Bench:
    """A submitted job, at which `attempt` makes a new attempt each time, as workers would."""

    def __init__(self, folder):
        settings = Settings(store=folder / "store", database_url=None, cores=1)
        self.workspace = Workspace.open(settings)
        self.store, self.task = self.workspace.store, Squares()
        self.queue, self._staged = JobQueue(settings, self.store), folder / "staged"
        self._staged.mkdir()

    def submit(self):
        (self._staged / "rows").touch()
        self.job = self.queue.submit(Submission({}, "digest", trains="model"), self._staged).id
        self.spool = self.queue.spool(self.job)
        return self

    def attempt(self, parts=None):
        return Run(Assignment(self.job, parts), self.workspace, self.queue, lambda *_: self.task)

    def close(self):
        self.queue.close()


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        yield bench.submit()


def test_a_kill_at_any_write_still_ends_in_exactly_one_version(bench, monkeypatch):
    for survived in count():
        bench.submit()
        syncs = iter(range(survived))

        def sync_or_die(descriptor, syncs=syncs):
            if next(syncs, None) is None:
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "fsync", sync_or_die)
            bench.attempt().execute()
            break
        for _ in range(2):
            output = bench.attempt().execute().model_extra
            assert output == {"sum": 5, "model": {"name": "model", "version": survived + 1}}
        assert list(bench.store.models.index("model").versions) == list(range(1, survived + 2))
    assert survived > 10


def test_finished_parts_are_kept_and_a_damaged_one_is_run_again(bench):
    assert bench.attempt([0, 1]).execute().error is None
    bench.spool.part(1).write("part.safetensors", b"torn")
    assert bench.attempt().execute().model_extra["sum"] == 5
    assert bench.task.ran == [0, 1, 1, 2]


def test_a_part_that_fails_ends_the_attempt(bench):
    def refuse(part, monitor):
        raise InvalidDataError(f"Part {part} will not do.")

    bench.task.run_part = refuse
    assert bench.attempt().execute().error.detail == "Part 0 will not do."


def test_a_job_cancelled_after_its_fit_leaves_no_model(bench, monkeypatch):
    write = ModelFile.write
    monkeypatch.setattr(ModelFile, "write", lambda *a: (write(*a), bench.queue.cancel(bench.job)))
    assert bench.attempt().execute().error.code == "job_cancelled"
    assert bench.store.models.names() == []


def test_a_job_that_has_published_can_no_longer_be_cancelled(bench):
    assert bench.attempt().execute().model_extra["model"]["version"] == 1
    assert bench.queue.cancel(bench.job).status != "cancelled"


def test_only_a_new_checkpoint_resets_the_crash_count(bench):
    part, counts = bench.spool.part(0), []
    part.save("checkpoint", State({"trace": "t"}, {"t": np.arange(3)}))
    part.write("starts", b"3")

    def resume(number, monitor):
        for checkpoint in (monitor.load(), State({"trace": "t"}, {"t": np.arange(4)})):
            monitor.save(checkpoint)
            counts.append(part.read("starts"))
        return State(0, {})

    bench.task.run_part = resume
    bench.attempt([0]).execute()
    assert counts == [b"4", b"1"]


def test_a_damaged_checkpoint_is_passed_over(bench):
    bench.spool.write("checkpoint.safetensors", b"torn")
    assert bench.spool.load("checkpoint") is None


def test_sweeping_takes_only_what_has_no_owner(bench):
    store, living = bench.store, Scratch(bench.store.scratch)
    spools = store.scratch.with_name("spool")
    kept = [Path(living.reserve()), spools / bench.job, spools / "arriving-1"]
    abandoned = [store.scratch / "dead" / "0", spools / "never-queued-2"]
    for folder in (*kept, *abandoned):
        folder.mkdir(parents=True, exist_ok=True)

    sweep_scratch(store.scratch)
    with store.lock(spooling_lock("arriving-1")):
        WorkerQueue(bench.queue, store).sweep_spool()
    assert [folder.exists() for folder in (*kept, *abandoned)] == [True] * 3 + [False] * 2
    living.close()
    assert not list(store.scratch.iterdir())


@pytest.mark.parametrize("name", ["a%20b", "what?", "x#y;z=1"])
def test_the_database_lies_in_the_store_whatever_its_path(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    with closing(Bench(folder)) as bench:
        assert bench.queue.get(bench.submit().job).status == "queued"
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "store/jobs.sqlite").exists()


def test_a_corrupt_database_is_called_corrupt(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        (tmp_path / "store/jobs.sqlite").write_bytes(b"not a database" * 100)
        with pytest.raises(DatabaseUnavailableError, match=r"corrupt.*jobs\.sqlite"):
            bench.queue.check()
        (tmp_path / "store/jobs.sqlite").unlink()
        bench.submit()


def test_an_old_sqlite_is_called_old(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with closing(Bench(tmp_path)) as bench, pytest.raises(DatabaseUnavailableError, match=r"3\.35"):
        bench.queue.check()
