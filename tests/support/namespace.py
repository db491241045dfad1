"""A network namespace with only a loopback interface, from which Google's clients cannot reach a metadata server."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# A socket stays in the namespace that created it, so the test process can accept connections from outside.
SEND_SOCKET_SCRIPT = """
import socket
channel = socket.socket(fileno=0)
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"."], [listener.fileno()])
channel.recv(1)
"""


def _is_namespace_supported():
    has_tools = all(map(shutil.which, ["unshare", "nsenter", "ip"]))
    return has_tools and subprocess.run([*UNSHARE_COMMAND, "true"]).returncode == 0


@contextmanager
def create_loopback_namespace():
    """Yields the prefix that runs a command in a new namespace, and a socket that listens in it.

    Skips the test if namespaces are unsupported.
    """
    if not _is_namespace_supported():
        pytest.skip("cannot create a network namespace")
    parent_socket, child_socket = socket.socketpair()
    command = [*UNSHARE_COMMAND, sys.executable, "-c", SEND_SOCKET_SCRIPT]
    with subprocess.Popen(command, stdin=child_socket) as process, parent_socket:
        child_socket.close()
        _, descriptors, _, _ = socket.recv_fds(parent_socket, bufsize=1, maxfds=1)
        with socket.socket(fileno=descriptors[0]) as listener:
            yield ["nsenter", f"--target={process.pid}", "--user", "--net", "--preserve-credentials"], listener
