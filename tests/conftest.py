import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from app.processes import pin_blas

# Spinning threads make tests many times slower when they share the cores.
pin_blas()
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip a test that lacks something optional, except in CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("LABELSET_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "raw").is_dir():
        unavailable(f"no benchmark data in {folder}; set LABELSET_TEST_DATA to its folder")
    return folder
