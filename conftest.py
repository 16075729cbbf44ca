"""Set-up shared by the tests, the doctests and the notebooks that nbval runs."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[1] / "shared"
if (SHARED / "data").is_dir():
    os.environ.setdefault("BIASCAL_DATA", str(SHARED / "data"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def _need(path):
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the public file {path.name}")
    return path


@pytest.fixture(scope="session")
def public():
    """Path of a public data file in BIASCAL_DATA; skips without it, or fails in CI."""
    return lambda name: _need(Path(os.environ.get("BIASCAL_DATA", SHARED / "data")) / name)


@pytest.fixture(scope="session")
def shared():
    """Path of an outside file, such as `reference/brooks-folds.csv`; skips or fails likewise."""
    return lambda relative: _need(SHARED / relative)
