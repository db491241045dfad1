"""A Cloud Storage emulator on loopback, in a network namespace with no other route."""

import io
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage

from tests.support.namespace import create_loopback_namespace

BUCKET_NAME = "reports"
_MISSING_GENERATION = "0"  # The generation of an object that does not exist.
_STORAGE_LOCK = threading.Lock()


@dataclass
class Faults:
    """The failures that the emulator injects into uploads. A test may change them while the emulator runs."""

    rejected_pattern: str | None = None  # An upload to a matching object name fails with 503.
    lost_response_names: list[str] = field(default_factory=list)  # Each entry's next upload succeeds, but returns 503.
    injected_count: int = 0


class _ConditionalRequestHandler(RequestHandler):
    """Adds what the clients use and the emulator lacks: moves, generation preconditions and generation headers."""

    def __init__(self, faults, *arguments):
        self.faults = faults
        super().__init__(*arguments)

    def handle_request(self):
        url = urlparse(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.rfile = io.BytesIO(body)
        object_name = _parse_object_name(url.path, query, body)
        with _STORAGE_LOCK:
            self.generation = self._get_generation(object_name)
            if query.get("ifGenerationMatch", self.generation) != self.generation:
                self.send_error(HTTPStatus.PRECONDITION_FAILED)
            elif self.generation != _MISSING_GENERATION and query.get("ifGenerationNotMatch") == self.generation:
                self.send_error(HTTPStatus.NOT_MODIFIED)
            elif "uploadType" in query and self._inject_fault(object_name):
                self.faults.injected_count += 1
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            elif "/moveTo/" in url.path:
                self.path = self.path.replace("/moveTo/", f"/copyTo/b/{BUCKET_NAME}/")
                Router(self).handle(self.command)
                self.storage.delete_file(BUCKET_NAME, object_name.partition("/moveTo/")[0])
            else:
                Router(self).handle(self.command)

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def end_headers(self):
        self.send_header("x-goog-generation", self.generation)
        super().end_headers()

    def _inject_fault(self, object_name):
        if object_name in self.faults.lost_response_names:
            self.faults.lost_response_names.remove(object_name)
            client_stream, self.wfile = self.wfile, io.BytesIO()
            Router(self).handle(self.command)
            self.wfile = client_stream
            return True
        return self.faults.rejected_pattern and re.match(self.faults.rejected_pattern, object_name)

    def _get_generation(self, object_name):
        try:
            return self.storage.get_file_obj(BUCKET_NAME, object_name)["generation"]
        except NotFound:
            return _MISSING_GENERATION


def _parse_object_name(url_path, query, body):
    if query.get("uploadType") == "multipart" and (match := re.search(rb'"name": ?"(.*?)"', body[:2000])):
        return match[1].decode()
    return query.get("name") or unquote(url_path.partition("/o/")[2])


@contextmanager
def run_emulator(faults):
    """Yields the emulator's storage, and the keyword arguments with which `commands.start_command` connects to it."""
    storage = Storage(use_memory_fs=True)
    create_bucket(BUCKET_NAME, storage)
    with create_loopback_namespace() as (prefix, listener):
        handler = partial(_ConditionalRequestHandler, faults, storage)
        server = ThreadingHTTPServer(listener.getsockname(), handler, bind_and_activate=False)
        server.socket.close()
        server.socket = listener
        listener.listen(256)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = "http://{}:{}".format(*listener.getsockname())
        env = {
            "STORAGE_EMULATOR_HOST": url,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "NO_GCE_CHECK": "true",
            "TENSORSTORE_GCS_HTTP_URL": url,
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }
        try:
            yield storage, {"prefix": prefix, "env": env}
        finally:
            server.shutdown()
