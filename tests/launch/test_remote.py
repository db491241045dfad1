"""Tests how the launcher prints the workers' logs."""

import json

from launch import gcloud, remote
from launch.worker import RESPONSE_PREFIX


def test_each_log_line_is_printed_once_and_only_when_complete(monkeypatch, capsys):
    log = "a ≤\nb\nc".encode().decode("latin-1")
    log_offsets = {}
    for log_bytes, is_running in [(3, True), (7, True), (7, True), (9, False), (9, False)]:
        output = f"Welcome!{RESPONSE_PREFIX}{json.dumps(log[log_offsets.get(3, 0) : log_bytes])}"
        monkeypatch.setattr(gcloud, "run_command", lambda _, output=output: output)
        status = remote.WorkerStatus(worker_index=3, is_running=is_running, log_bytes=log_bytes)
        remote.print_new_logs(gcloud.Tpu("pod", "p", "z"), [status], log_offsets)
    assert capsys.readouterr().out == "[worker 3] a ≤\n[worker 3] b\n[worker 3] c\n"
