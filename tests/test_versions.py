"""`versions.txt` pins every dependency, by name and version only, within its declared range."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "versions.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name, validate=True): Version(version) for name, version in pairs}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for wanted in map(Requirement, [*project["dependencies"], *extras["pdf"], *extras["dask"]]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
