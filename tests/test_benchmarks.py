"""The benchmarks are too slow to run here, but they must keep up with the code that they call."""

import subprocess
import sys

from tests.conftest import ROOT


def test_every_benchmark_can_be_imported():
    files = (file.relative_to(ROOT) for file in ROOT.glob("benchmarks/**/*.py"))
    modules = ", ".join(".".join(file.with_suffix("").parts) for file in files)
    subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, check=True)
