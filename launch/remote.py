"""The client of `worker.py`: uploads the job file, runs its commands over ssh, and reads worker statuses and logs."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import LaunchError, gcloud
from .gcloud import Tpu
from .worker import RESPONSE_PREFIX, WORKER_INDEX_FILE

JOB_FILE = "radt5-job.pyz"
UPLOAD_FILE = f"{JOB_FILE}.part"  # Renamed after the upload completes, so that a partial copy never runs.
# These shell commands contain no user input: the job file holds all of it.
INSTALL_COMMAND = f"test ! -f {UPLOAD_FILE} || mv {UPLOAD_FILE} {JOB_FILE}; python3 {JOB_FILE} install"
START_COMMAND = f"python3 {JOB_FILE} start {{attempt_id}}"
STOP_COMMAND = f"test ! -f {JOB_FILE} || python3 {JOB_FILE} stop"
REPORT_COMMAND = f"if test -f {JOB_FILE}; then python3 {JOB_FILE} report; else echo {RESPONSE_PREFIX}{{}}; fi"
LOG_COMMAND = f"python3 {JOB_FILE} log {{offset}}"
MAX_CONNECTIONS = 8

LogOffsets = dict[int | None, int]  # Maps a worker index to the number of log bytes already printed.


@dataclass(frozen=True)
class WorkerStatus:
    """The state of one worker's trainer. The defaults describe a worker without a job file, whose index is unknown."""

    worker_index: int | None = None
    job_id: str = ""
    is_running: bool = False
    exit_status: int | None = None
    log_bytes: int = 0

    @classmethod
    def from_response(cls, response: dict[str, Any]) -> "WorkerStatus":
        """Returns the status in a `response` to REPORT_COMMAND, which is empty for a worker without a job file."""
        if not response:
            return cls()
        return cls(
            worker_index=response["worker"],
            job_id=response["job"],
            is_running=response["running"],
            exit_status=response["status"],
            log_bytes=response["log_bytes"],
        )

    def __str__(self) -> str:
        if self.worker_index is None:
            return "a worker has no job"
        if self.is_running:
            return f"worker {self.worker_index} is training"
        if self.exit_status is None:
            return f"worker {self.worker_index} is not running"
        return f"worker {self.worker_index} exited with status {self.exit_status}"


def run_on_all_workers(tpu: Tpu, shell_command: str) -> str:
    """Runs `shell_command` on every worker of `tpu` and returns their output, in any order."""
    return gcloud.run_command(gcloud.build_ssh_command(tpu, shell_command))


def upload_job(tpu: Tpu, job_path: Path, worker_count: int) -> None:
    """Copies `job_path`, and a file that holds the worker's index, to each of `worker_count` workers."""

    def upload_to_worker(worker_index: int) -> None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            index_path = Path(temporary_directory, WORKER_INDEX_FILE)
            index_path.write_text(str(worker_index))
            gcloud.run_command(gcloud.build_scp_command(tpu, [job_path, index_path], worker_index))

    with ThreadPoolExecutor(MAX_CONNECTIONS) as executor:
        list(executor.map(upload_to_worker, range(worker_count)))


def parse_responses(output: str) -> list[Any]:
    """Returns the JSON responses in `output`, ignoring what ssh and login scripts printed.

    Raises LaunchError if `output` contains no response.
    """
    lines = [line for line in output.splitlines() if RESPONSE_PREFIX in line]
    if not lines:
        raise LaunchError("No worker responded.")
    return [json.loads(line.partition(RESPONSE_PREFIX)[2]) for line in lines]


def fetch_statuses(tpu: Tpu) -> list[WorkerStatus]:
    """Returns the status of every worker of `tpu`, sorted by index, with the workers that have no job file last."""
    # --output-directory fails in gcloud 588, so all workers write to one pipe, and each response must be short.
    responses = parse_responses(run_on_all_workers(tpu, REPORT_COMMAND))
    statuses = [WorkerStatus.from_response(response) for response in responses]
    # gcloud retries a dropped connection, so a worker may respond twice.
    status_by_index = {status.worker_index: status for status in statuses if status.worker_index is not None}
    statuses_without_job = [status for status in statuses if status.worker_index is None]
    return [status_by_index[index] for index in sorted(status_by_index)] + statuses_without_job


def print_new_logs(tpu: Tpu, statuses: list[WorkerStatus], log_offsets: LogOffsets) -> None:
    """Prints the log of each worker in `statuses` from its entry in `log_offsets`, and advances that entry.

    Every worker's log is printed because any worker may be JAX's process 0.
    """

    def get_offset(status: WorkerStatus) -> int:
        return log_offsets.get(status.worker_index, 0)

    def fetch_log(status: WorkerStatus) -> bytes:
        shell_command = LOG_COMMAND.format(offset=get_offset(status))
        output = gcloud.run_command(gcloud.build_ssh_command(tpu, shell_command, str(status.worker_index)))
        content: bytes = parse_responses(output)[-1].encode("latin-1")
        if status.is_running:  # The last line may be incomplete.
            return content[: content.rfind(b"\n") + 1]
        return content

    updated_statuses = [status for status in statuses if status.log_bytes > get_offset(status)]
    with ThreadPoolExecutor(MAX_CONNECTIONS) as executor:
        for status, content in zip(updated_statuses, executor.map(fetch_log, updated_statuses), strict=True):
            for line in content.splitlines():
                print(f"[worker {status.worker_index}] {line.decode(errors='replace')}")
            log_offsets[status.worker_index] = get_offset(status) + len(content)
