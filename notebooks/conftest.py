"""Without the public data, nbval skips the chapters that read it. In CI they fail instead."""

import os
from pathlib import Path

import pytest

from biascal.book.catalogue import chapter_scripts, public_inputs


def pytest_runtest_setup(item):
    script = item.path.with_suffix(".py")
    if script.name not in {chapter.name for chapter in chapter_scripts()}:
        return
    folder = Path(os.environ.get("BIASCAL_DATA", ""))
    if missing := [name for name in public_inputs([script]) if not (folder / name).is_file()]:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{item.path.name} needs the public files {', '.join(missing)} in BIASCAL_DATA")
