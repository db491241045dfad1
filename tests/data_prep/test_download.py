"""`radt5-prep download`, against a server on the loopback address."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from radt5_jax.errors import UserError
from radt5_prep.cli import app
from radt5_prep.download import CORPORA, Corpus, download_corpora

CONTENT = b"1,a,b,1\n"
DIGESTS = {"pairs.csv": hashlib.sha256(CONTENT).hexdigest()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yields the root directory and the URL of a static file server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path / "served"
    root.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield root, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_files_and_archive_members_are_verified_and_downloaded_once(server, tmp_path):
    root, url = server
    (root / "pairs.csv").write_bytes(CONTENT)
    with tarfile.open(root / "all.tar.gz", "w:gz") as archive:
        archive.add(root / "pairs.csv", "inner/pairs.csv")
    corpora = {"plain": Corpus("", url, DIGESTS), "archived": Corpus("", f"{url}/all.tar.gz", DIGESTS)}
    first_run_lines = list(download_corpora([], tmp_path, corpora=corpora))
    assert [(tmp_path / name / "pairs.csv").read_bytes() for name in corpora] == [CONTENT, CONTENT]
    (root / "pairs.csv").unlink()
    assert list(download_corpora([], tmp_path, corpora=corpora)) == first_run_lines


def test_failed_download_is_not_saved_and_remaining_corpora_continue(server, tmp_path):
    root, url = server
    for name, content in (("changed", b"different"), ("valid", CONTENT)):
        (root / name).mkdir()
        (root / name / "pairs.csv").write_bytes(content)
    corpora = {name: Corpus("", f"{url}/{name}", DIGESTS) for name in ("changed", "missing", "valid")}
    lines = []
    with pytest.raises(UserError, match="could not download changed, missing;"):
        lines.extend(download_corpora([], tmp_path / "out", corpora=corpora))
    assert "SHA-256" in lines[0]
    assert "404" in lines[1]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["valid"]


def test_digests_match_the_published_files(server, real_data, tmp_path, monkeypatch):
    root, url = server
    (root / "mirror").symlink_to(real_data.resolve())
    healthver_digests = CORPORA["healthver"].digests
    assert "healthver_train.csv" in healthver_digests
    if not (real_data / "healthver/healthver_train.csv").exists():
        monkeypatch.delitem(healthver_digests, "healthver_train.csv")
    result = CliRunner().invoke(app, ["download", "--out", str(tmp_path / "out"), "--mirror", f"{url}/mirror"])
    assert result.exit_code == 0, result.output
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(CORPORA)
