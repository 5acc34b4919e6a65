"""The commands of the README and the guide run as they stand, and print what is shown."""

import doctest
import re
import subprocess
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.service.processes import COMMAND, environment


def shape(text):
    """Its words: figures and the widths of tables vary from one processor to another."""
    return set(re.findall(r"[A-Za-z_]+", text)) - {"true", "false", "True", "False", "e"}


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_page_runs(service, tmp_path, monkeypatch, capsys, page):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    env = environment(url=service.url, NO_PROXY="*")
    env["PATH"] = f"{Path(COMMAND).parent}:{env['PATH']}"
    blocks = re.findall(r"```(console|pycon)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks

    names = {}
    for language, block in blocks:
        if language == "pycon":
            for example in doctest.DocTestParser().get_examples(block):
                exec(compile(example.source, page, "single"), names)
                assert shape(example.want.partition("\n")[0]) <= shape(capsys.readouterr().out)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            line = line.replace("localhost:8000", service.url)
            done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert shape(shown.partition("\n")[0]) <= shape(done.stdout + done.stderr), line
