import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from pydantic import ValidationError

from app import settings
from app.database_url import parse_database_url
from app.settings import Settings
from tests.conftest import ROOT

POSTGRES = "postgresql://labelset@localhost/labelset"


def test_the_link_that_kubernetes_sets_is_not_taken_for_a_port(monkeypatch):
    monkeypatch.setenv("LABELSET_PORT", "tcp://10.96.0.7:80")
    assert Settings().port == 8000
    assert Settings(port=81).port == 81


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"database_url": "postgresql://user:hidden@localhost"}, "name of a database"),
        ({"database_url": "postgresql://user:hidden@a,b/?sslmode=require"}, "name of a database"),
        ({"database_url": "postgresql://user:hidden@more@localhost/jobs"}, "%40"),
        ({"database_url": "postgresql://user:hidden@localhost:port/jobs"}, "form"),
        ({"database_url": "mysql://localhost/jobs"}, "postgresql://"),
        ({"store": "s3://bucket/prefix", "database_url": None}, "PostgreSQL"),
        ({"store": "s3://bucket/prefix", "database_url": "sqlite:///jobs"}, "PostgreSQL"),
        ({"store": "s3://", "database_url": POSTGRES}, "s3://bucket/prefix"),
        ({"store": "gs://bucket", "database_url": POSTGRES}, "s3://bucket/prefix"),
    ],
)
def test_an_unusable_url_is_refused_with_its_cause(given, cause):
    with pytest.raises(ValidationError) as refusal:
        Settings(**given)
    message = refusal.value.errors()[0]["msg"]
    assert cause in message
    assert "hidden" not in message


def test_a_url_may_list_several_hosts():
    url = parse_database_url("postgres://user:a,b@one:1,two,[::1]:3/jobs?sslmode=require")
    assert (url.password, url.database, url.query["sslmode"]) == ("a,b", "jobs", "require")
    assert (url.query["host"], url.query["port"]) == ("one,two,::1", "1,5432,3")


@pytest.mark.parametrize(
    ("file", "limit", "expected"),
    [
        ("memory.max", 2 << 30, 3 << 29),
        ("memory.max", "max", 8 << 30),
        ("memory/memory.limit_in_bytes", 32 << 30, 24 << 30),
        ("memory/memory.limit_in_bytes", 9223372036854771712, 8 << 30),
    ],
)
def test_the_memory_of_a_fit_follows_the_container_s(tmp_path, monkeypatch, file, limit, expected):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(f"{limit}\n")
    monkeypatch.setattr(settings, "_CGROUP", tmp_path)
    assert Settings().max_memory_bytes == expected
    assert Settings(max_memory_bytes=5).max_memory_bytes == 5


@pytest.mark.parametrize(("workers", "expected"), [(0, 600), (1, 600), (3, 200)])
def test_the_workers_of_one_container_share_its_memory(tmp_path, monkeypatch, workers, expected):
    (tmp_path / "memory.max").write_text("800")
    monkeypatch.setattr(settings, "_CGROUP", tmp_path)
    assert Settings(workers=workers).max_memory_bytes == expected


def test_every_setting_is_documented():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("operations.md", "data.md"))
    assert [name for name in Settings.model_fields if f"{name.upper()}`" not in manual] == []


def test_make_passes_over_a_python_that_is_too_new(tmp_path):
    for name, version in {"python3": "3.99.0", "python3.12": "3.12.4"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho Python {version}\n")
        (tmp_path / name).chmod(0o755)
    command = ["make", "--dry-run", "run", f"VENV={tmp_path}/venv", "SUPPORTED=3.98 3.12"]
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    plan = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert "python3.12 -m venv" in plan


@pytest.mark.parametrize(
    ("package", "version"),
    [
        ("obstore", "0.10.1"),  # has no read_timeout
        ("defusedxml", "0.7.0"),  # raises a ParseError that is not the standard library's
        ("charset-normalizer", "3.4.6"),  # misreads UTF-16 without a byte order mark
        ("uvicorn", "0.59"),  # may rename the private method that we call
    ],
)
def test_versions_that_do_not_work_are_ruled_out(package, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert version not in bounds[package]
