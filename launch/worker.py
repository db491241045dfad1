"""Runs on each TPU worker as the job file's `__main__`, under the image's own Python (3.10).

gcloud repeats a command whose connection drops, so every command here is idempotent.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

RESPONSE_PREFIX = "radt5-answer:"
WORKER_INDEX_FILE = "radt5-worker"
TRAINER_PYTHON_VERSION = "3.14"
STOP_TIMEOUT_SECONDS = 300
# The trap lets the shell survive a SIGTERM to its process group and record the trainer's exit status.
RECORD_STATUS_SCRIPT = 'trap : TERM; "$@"; echo $? > status'


@contextmanager
def acquire_lock(path: str) -> Iterator[None]:
    """Blocks until the file lock at `path` is free, and holds it for the duration of the block."""
    with open(path, "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def is_trainer_running() -> bool:
    """Returns whether a trainer holds its lock. Unlike a process ID file, a lock cannot become stale."""
    with acquire_lock("control.lock"), open("trainer.lock", "w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read_state_file(path: str) -> str:
    """Returns the stripped text of the file at `path`, or an empty string if it does not exist."""
    return Path(path).read_text().strip() if Path(path).exists() else ""


def install_job(archive: zipfile.ZipFile, job: dict[str, Any]) -> None:
    """Extracts `archive` and installs the package of `job` in a virtual environment.

    Raises CalledProcessError if pip or uv fails.
    """
    with acquire_lock("install.lock"):
        shutil.rmtree("job", ignore_errors=True)
        archive.extractall("job")
        os.environ["PATH"] += f"{os.pathsep}{Path('tools/bin').resolve()}"
        if not shutil.which("uv"):
            subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target=tools", "uv"], check=True)
        venv_command = ["uv", "venv", "--quiet", "--allow-existing", f"--python={TRAINER_PYTHON_VERSION}", "venv"]
        subprocess.run(venv_command, check=True)
        install_command = ["uv", "pip", "install", "--quiet", "--python=venv", "--reinstall-package=radt5-jax"]
        subprocess.run([*install_command, f"./job/{job['requirement']}"], check=True)


def build_trainer_command(job: dict[str, Any]) -> list[str]:
    """Returns the trainer's command for `job` as an argument list, which no shell parses."""
    return ["venv/bin/radt5", "train", *job["arguments"]]


def start_trainer(job: dict[str, Any], attempt_id: str) -> None:
    """Starts a detached trainer for `job`, unless one is running or `attempt_id` has already been started."""
    with acquire_lock("start.lock"):
        if read_state_file("attempt") == attempt_id or is_trainer_running():
            return
        with acquire_lock("control.lock"), open("trainer.lock", "w") as lock_file, open("train.log", "ab") as log_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            Path("status").unlink(missing_ok=True)
            process = subprocess.Popen(
                ["sh", "-c", RECORD_STATUS_SCRIPT, "sh", *build_trainer_command(job)],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[lock_file.fileno()],
                start_new_session=True,
            )
            Path("group").write_text(str(process.pid))
            Path("attempt").write_text(attempt_id)


def stop_trainer() -> None:
    """Sends SIGTERM, on which the trainer saves a checkpoint and exits, then SIGKILL after STOP_TIMEOUT_SECONDS."""
    for stop_signal in (signal.SIGTERM, signal.SIGKILL):
        if not is_trainer_running():
            return
        with suppress(ProcessLookupError):
            os.killpg(int(read_state_file("group")), stop_signal)
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while is_trainer_running() and time.monotonic() < deadline:
            time.sleep(0.1)


def print_response(value: object) -> None:
    """Prints `value` as a prefixed JSON line. A single write keeps the lines of several workers from interleaving."""
    sys.stdout.write(f"{RESPONSE_PREFIX}{json.dumps(value)}\n")


def get_status(job: dict[str, Any]) -> dict[str, Any]:
    """Returns the state of the trainer for `job` and the size of its log, as `remote.WorkerStatus` parses them."""
    is_running = is_trainer_running()
    exit_status = "" if is_running else read_state_file("status")
    return {
        "worker": int(read_state_file(f"../{WORKER_INDEX_FILE}")),
        "job": job["id"],
        "running": is_running,
        "status": int(exit_status) if exit_status else None,
        "log_bytes": os.path.getsize("train.log") if os.path.exists("train.log") else 0,
    }


def read_log(offset: int) -> str:
    """Returns the log from byte `offset`, decoded as Latin-1 so that each character represents one byte."""
    with open("train.log", "rb") as log_file:
        log_file.seek(offset)
        return log_file.read().decode("latin-1")


def main() -> None:
    """Runs the command in `sys.argv`, with `~/radt5` as the working directory."""
    archive = zipfile.ZipFile(sys.argv[0])
    job = json.loads(archive.read("job.json"))
    working_directory = Path.home() / "radt5"
    working_directory.mkdir(mode=0o700, exist_ok=True)
    os.chdir(working_directory)
    os.environ.update({"PYTHONUNBUFFERED": "1", **job["env"]})
    match sys.argv[1:]:
        case ["install"]:
            try:
                install_job(archive, job)
            except subprocess.CalledProcessError as error:
                sys.exit(f"`{' '.join(error.cmd)}` failed.")
        case ["start", attempt_id]:
            start_trainer(job, attempt_id)
        case ["train"]:
            command = build_trainer_command(job)
            os.execv(command[0], command)
        case ["stop"]:
            stop_trainer()
        case ["report"]:
            print_response(get_status(job))
        case ["log", offset]:
            print_response(read_log(int(offset)))
        case _:
            sys.exit("Commands: install, start ATTEMPT_ID, train, stop, report, log OFFSET.")


if __name__ == "__main__":
    main()
