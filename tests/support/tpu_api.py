"""A fake of the Cloud TPU API methods that gcloud calls. A local directory represents each worker."""

import json
import os
import shutil
import signal
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

HTTP_CODES = {"NOT_FOUND": 404, "ALREADY_EXISTS": 409, "FAILED_PRECONDITION": 400, "PERMISSION_DENIED": 403}
COMPLETED_OPERATION = {
    "name": "projects/p/locations/z/operations/done",
    "done": True,
    "response": {"name": "projects/p/locations/z/nodes/pod"},
}


class ApiError(Exception):
    """An error response. The argument is a key of HTTP_CODES."""


class FakeTpuApi:
    """Holds at most one TPU. Tests configure and inspect it through its attributes."""

    def __init__(self, workers_directory):
        self.home_directories = [workers_directory / "127.0.0.10"]
        self.node = None
        self.queued_resource = None
        self.queue_states = ["WAITING_FOR_RESOURCES", "ACTIVE"]  # One per describe request; the last one repeats.
        self.injected_errors = {}  # Maps (HTTP method, len(self.events)) to a key of HTTP_CODES.
        self.events = []  # "create", "delete", or "rejected" for a create request that got an injected error.
        self.create_requests = []
        self._remaining_states = []

    def add_worker(self):
        first_directory = self.home_directories[0]
        self.home_directories.append(first_directory.with_name(f"127.0.0.{10 + len(self.home_directories)}"))

    def boot_node(self, node):
        for directory in self.home_directories:
            directory.mkdir(parents=True)
        endpoints = [{"ipAddress": directory.name} for directory in self.home_directories]
        self.node = {**node, "id": "1", "state": "READY", "apiVersion": "V2", "networkEndpoints": endpoints}

    def kill_workers(self):
        for directory in self.home_directories:
            with suppress(FileNotFoundError, ProcessLookupError, ValueError):
                if not (directory / "radt5/status").exists():
                    os.killpg(int((directory / "radt5/group").read_text()), signal.SIGKILL)
            shutil.rmtree(directory / "radt5", ignore_errors=True)

    def preempt_node(self):
        self.node["state"] = "PREEMPTED"
        if self.queued_resource:
            self._remaining_states = ["SUSPENDED"]
            self.node = None
        self.kill_workers()

    def handle_request(self, method, url, body):
        """Returns the JSON response to a request. Raises ApiError for an error response."""
        path_parts = urlsplit(url).path.strip("/").split("/")
        if path_parts[0] == "compute":  # gcloud's ssh command reads the project from the Compute API.
            return {"name": "p", "commonInstanceMetadata": {}}
        collection = path_parts[5]
        if collection == "operations" or method == "PATCH":
            return COMPLETED_OPERATION
        if path_parts[-1].endswith(":getGuestAttributes"):
            host_keys = [{"key": "ssh-ed25519", "value": "AAAAAA"}, {"key": "hostname", "value": "worker"}]
            return {"guestAttributes": [{"queryValue": {"items": host_keys}} for _ in self.home_directories]}
        if error_status := self.injected_errors.get((method, len(self.events))):
            if method == "POST":
                self.events.append("rejected")
            raise ApiError(error_status)
        is_queued = collection == "queuedResources"
        if method == "POST":
            return self._create_resource(is_queued, body)
        if (self.queued_resource if is_queued else self.node) is None:
            raise ApiError("NOT_FOUND")
        if method == "DELETE":
            is_forced = parse_qs(urlsplit(url).query).get("force") == ["True"]
            return self._delete_resource(is_queued, is_forced)
        return self._describe_queued_resource() if is_queued else self.node

    def _create_resource(self, is_queued, body):
        if self.node or self.queued_resource:
            raise ApiError("ALREADY_EXISTS")
        self.create_requests.append(body)
        if is_queued:
            self._remaining_states = list(self.queue_states)
            self.queued_resource = body
        else:
            self.boot_node(body)
        self.events.append("create")
        return COMPLETED_OPERATION

    def _describe_queued_resource(self):
        state = self._remaining_states.pop(0) if len(self._remaining_states) > 1 else self._remaining_states[0]
        if state == "ACTIVE" and not self.node:
            self.boot_node(self.queued_resource["tpu"]["nodeSpec"][0]["node"])
        failure = {"failedData": {"error": {"message": "No capacity."}}} if state == "FAILED" else {}
        return {**self.queued_resource, "state": {"state": state, **failure}}

    def _delete_resource(self, is_queued, is_forced):
        if self.queued_resource and self.node and not (is_queued and is_forced):
            raise ApiError("FAILED_PRECONDITION")
        self.kill_workers()
        for directory in self.home_directories:
            shutil.rmtree(directory, ignore_errors=True)
        self.node = None
        self.queued_resource = None
        self.events.append("delete")
        return COMPLETED_OPERATION


def create_server(api, listener):
    """Returns an HTTP server that serves `api` on the listening socket `listener`."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            content_length = int(self.headers.get("Content-Length", 0))
            body = json.loads(self.rfile.read(content_length) or "{}")
            try:
                response = api.handle_request(self.command, self.path, body)
                code = 200
            except ApiError as error:
                code = HTTP_CODES[str(error)]
                response = {"error": {"code": code, "status": str(error), "message": "Rejected by the fake API."}}
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        do_GET = do_POST = do_PATCH = do_DELETE = handle_request

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    return server
