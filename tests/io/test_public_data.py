"""Downloads, against a server on this machine."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from biascal.book.datasets.mixtures import BROOKS_FILES
from biascal.cli import main
from biascal.errors import InputError
from biascal.io import public

CONTENT = b"sample,taxon\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder behind every pinned address; it starts empty, as does the cache."""
    folder = tmp_path / "server"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    digest, address = hashlib.sha256(CONTENT).hexdigest(), f"http://127.0.0.1:{server.server_port}"
    pins = {name: {"url": f"{address}/{name}", "sha256": digest} for name in public.sources()}
    monkeypatch.setattr(public, "sources", lambda: pins)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("BIASCAL_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(served):
    (served / BROOKS_FILES[0]).write_bytes(CONTENT)
    first = public.public_file(BROOKS_FILES[0])
    (served / BROOKS_FILES[0]).unlink()
    assert public.public_file(BROOKS_FILES[0]) == first
    assert first.read_bytes() == CONTENT


def test_a_changed_download_is_not_kept(served, tmp_path):
    (served / BROOKS_FILES[0]).write_bytes(b"changed")
    with pytest.raises(InputError, match="pinned hash"):
        public.public_file(BROOKS_FILES[0])
    assert not list((tmp_path / "cache").iterdir())


def test_the_local_folder_comes_first_and_is_checked_too(served, tmp_path, monkeypatch):
    monkeypatch.setenv("BIASCAL_DATA", str(tmp_path))
    local = tmp_path / BROOKS_FILES[0]
    local.write_bytes(CONTENT)
    assert public.public_file(local.name) == local
    local.write_bytes(b"changed")
    with pytest.raises(InputError, match="hash differs"):
        public.public_file(local.name)


def test_missing_data_stop_the_study_before_it_starts(served, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("biascal.book.study.Execution", None)
    assert main(["study", "-o", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert message.count("biascal:") == 1 and "BIASCAL_DATA" in message
    assert all(f"{name}  {public.sources()[name]['url']}" in message for name in BROOKS_FILES)
    assert not (tmp_path / "out").exists()


def test_an_unwritable_cache_is_not_called_a_failed_download(served, tmp_path):
    (served / BROOKS_FILES[0]).write_bytes(CONTENT)
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(InputError, match=r"cache folder .*cache cannot be written"):
        public.public_file(BROOKS_FILES[0])
