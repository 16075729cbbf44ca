"""The command, on stand-in chapters that fail in each way a long run can."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from biascal.cli import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and terminals")

# Writes a partial result and starts a worker, as a real chapter would have by the time it fails.
OPENING = """\
# %% tags=["parameters"]
quick = False

# %%
import os, pathlib, subprocess, time
pathlib.Path("partial.csv").write_text("half")
worker = subprocess.Popen(["sleep", "600"])
pathlib.Path({note!r}).with_suffix(".new").write_text(f"{{os.getpid()}} {{worker.pid}}")
pathlib.Path({note!r}).with_suffix(".new").rename({note!r})

# %%
"""
LAUNCHER = """\
import pathlib, signal, sys
from biascal.cli import main
from biascal.book import catalogue
signal.signal(signal.SIGINT, signal.default_int_handler)
catalogue.bundled = lambda _: pathlib.Path("chapters").absolute()
sys.exit(main(["study", "--example", "--chapters", "1", "--no-report", "-o", "out"]))
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "chapters").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/claims.csv").write_text("earlier")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("biascal.book.catalogue.bundled", lambda _: tmp_path / "chapters")
    return tmp_path


def write_chapter(lab, number, ending):
    opening = OPENING.format(note=str(lab / f"{number}.pids"))
    (lab / f"chapters/0{number}_stand_in.py").write_text(f"{opening}{ending}\n")


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_nothing_left(lab):
    assert {path.name: path.read_text() for path in (lab / "out").iterdir()} == {
        "claims.csv": "earlier"
    }
    pids = [int(pid) for note in lab.glob("*.pids") for pid in note.read_text().split()]
    assert pids
    eventually(lambda: all(map(ended, pids)))


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("os.kill(os.getpid(), 9)", 1, "kernel running 02_stand_in.py died"),
        ("1 / 0", 1, "02_stand_in.py, cell 4: ZeroDivisionError"),
        ("raise OSError(28, 'No space left on device')", 2, "No space left on device"),
    ],
)
def test_one_failure_stops_every_chapter(lab, capfd, ending, status, message):
    write_chapter(lab, 1, "time.sleep(600)")
    write_chapter(lab, 2, ending)
    assert main(["study", "--example", "--chapters", "1-2", "--jobs", "2", "-o", "out"]) == status
    error = capfd.readouterr().err
    assert message in error and error.count("\n") == 1
    assert_nothing_left(lab)


def test_a_disk_that_fills_while_the_results_are_written(lab):
    write_chapter(lab, 1, "print('x' * 200_000)")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
    done = subprocess.run([sys.executable, "-c", limit + LAUNCHER], capture_output=True, text=True)
    assert done.returncode == 2 and "free disk space" in done.stderr
    assert done.stderr.count("\n") == 1  # no traceback and, in a log, no progress bar
    assert_nothing_left(lab)


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_interruption_on_a_terminal(lab, interrupt):
    import termios

    write_chapter(lab, 1, "time.sleep(600)")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], stderr=terminal) as run:
        eventually(lambda: (lab / "1.pids").exists() or run.poll() is not None)
        run.send_signal(interrupt)
        assert run.wait(120) == 130
    shown = os.read(screen, 10_000).decode()
    os.close(screen), os.close(terminal)
    assert "study:" in shown and "%|" in shown and "interrupted" in shown
    assert "Traceback" not in shown
    assert_nothing_left(lab)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--chapters", "40"], "numbers from 1 to 6"),
        (["--example", "--chapters", "6"], "chapters 1 to 5 only"),
        (["--chapters", "1", "--jobs", "0"], "--jobs must be"),
    ],
)
def test_bad_requests(lab, capsys, flags, message):
    for number in (1, 6):
        write_chapter(lab, number, "")
    assert main(["study", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_temporary_folder_too_long_for_a_socket(lab):
    write_chapter(lab, 1, "")
    (lab / "out/claims.csv").unlink()  # biascal did not write it, so would not replace it
    (long := lab / ("long" * 40)).mkdir()
    done = subprocess.run([sys.executable, "-c", LAUNCHER], env=os.environ | {"TMPDIR": str(long)})
    assert done.returncode == 0 and (lab / "out/executed/01_stand_in.ipynb").is_file()
