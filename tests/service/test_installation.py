"""Installed outside the checkout, the library, the command and the service all work."""

import json
import re
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.conftest import ROOT, unavailable
from tests.service.processes import environment, free_port
from tests.service.test_guide import run_page


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_readme(deployment, tmp_path, source):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python, (packages,) = home / "bin/python", home.glob("lib/*/site-packages")
    # Borrows the dependencies, but not the checkout: a folder added this way has its .pth ignored.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, source(tmp_path), cwd=tmp_path)
    assert str(packages) in run(python, "-c", "import app; print(app.__file__)", cwd=tmp_path)

    assert str(packages) in run(python, "-c", "import labelset as l; print(l)", cwd=tmp_path)

    (tmp_path / "app.py").write_text("raise SystemExit('the user has an app of their own')")
    server = deployment.server([home / "bin/labelset", "serve", "--demo"])
    server.predict("demo", [[0.8, 1, "red"]])
    run_page("README.md", home / "bin", server.url, tmp_path)
    assert server.http.get("/docs").is_success
    assert server.stop() == 0


def test_the_image_s_health_check_passes_only_while_the_service_is_up(service):
    (line,) = re.findall(r"^ +CMD (.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    _, *arguments = json.loads(line)
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    run(sys.executable, *arguments, env=environment(port=service.port) | proxy)
    with pytest.raises(subprocess.CalledProcessError):
        run(sys.executable, *arguments, env=environment(port=free_port()))
