"""The manual's examples run: each page from top to bottom, in a folder with the public files.

That means every `python` block, and every `biascal` line of an `sh` block, with or without
`uv run`. What must not run goes in a `text` block.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from textwrap import dedent

import pytest

from biascal.io.public import sources

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
COMMAND = re.compile(r"^(?:uv run (?:--extra \S+ )*)?(biascal\b.*)", re.M)


def examples(text):
    """A page's examples in order, as (language, source)."""
    for _, language, body in BLOCK.findall(text):
        if language == "python":
            yield language, dedent(body)
        elif language == "sh":
            for command in COMMAND.findall(dedent(body).replace("\\\n", "")):
                yield language, command


def follow(text, name):
    """Do as the page says, in the current folder. Its Python blocks share their variables."""
    variables = {"__name__": "__main__"}
    path = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    for language, source in examples(text):
        if language == "python":
            exec(compile(source, name, "exec"), variables)
        else:
            subprocess.run(source, shell=True, check=True, env=os.environ | path)


PAGES = {
    page.name: text
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(examples(text := page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_run(name, public, tmp_path, monkeypatch):
    files = [public(file).absolute() for file in sources()]
    for file in files:
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.setenv("BIASCAL_DATA", str(files[0].parent))
    monkeypatch.chdir(tmp_path)
    follow(PAGES[name], name)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```sh\nuv run biascal \\\n  --version\nbiascal nonsense\n```", "'biascal nonsense'"),
        ("```python\nn = 0\n```\n- then\n  ```python\n  1 / n\n  ```", "division by zero"),
    ],
)
def test_a_broken_example_is_noticed(text, error):
    with pytest.raises((subprocess.CalledProcessError, ZeroDivisionError), match=error):
        follow("```text\nbiascal skipped\n```\n" + text, "page")
