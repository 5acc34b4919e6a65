"""The examples of the README and the guide run as they stand, and print what is shown."""

import doctest
import re
import subprocess
from pathlib import Path

from tests.conftest import ROOT
from tests.service.processes import COMMAND, environment


def words(text):
    """Figures, and the widths of tables, vary from one processor to another."""
    return set(re.findall(r"[A-Za-z_]{2,}", text)) - {"true", "false", "True", "False"}


def run_page(page, programs, url, folder):
    """With the Python and the command that are in the folder `programs`."""
    (folder / "examples").symlink_to(ROOT / "examples")
    env = environment(url=url, NO_PROXY="*")
    env["PATH"] = f"{programs}:{env['PATH']}"
    text = (ROOT / page).read_text().replace("localhost:8000", url)

    def run(line, shown, script=None):
        options = {"env": env, "cwd": folder, "input": script, "capture_output": True, "text": True}
        done = subprocess.run(line, shell=True, **options)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert words(shown) <= words(done.stdout + done.stderr), line

    def blocks(language):
        found = "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))
        assert found
        return found

    examples = doctest.DocTestParser().get_examples(blocks("pycon"))
    shown = " ".join(example.want.partition("\n")[0] for example in examples)
    run("python -i", shown, "".join(example.source for example in examples))
    for step in re.split(r"^\$ ", blocks("console"), flags=re.MULTILINE)[1:]:
        line, shown, *_ = step.split("\n")
        run(line, shown)


def test_the_guide_runs(service, tmp_path):
    """The README's turn comes in test_installation.py."""
    run_page("docs/guide.md", Path(COMMAND).parent, service.url, tmp_path)
