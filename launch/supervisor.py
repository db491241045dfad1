"""Supervises a job: creates a TPU, starts and monitors the trainer, restarts it after a preemption, deletes the TPU."""

import shlex
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import LaunchError, gcloud, remote
from .gcloud import CreateOptions, Resource, Tpu
from .remote import LogOffsets, WorkerStatus

MAX_FAILED_POLLS = 20  # Consecutive failures.
MAX_DELETE_ATTEMPTS = 5
CREATE_BACKOFF_POLLS = 10  # A zone that has just run out of capacity needs several minutes to recover.
INTERRUPT_EXIT_STATUSES = (None, 137, 143)  # A reboot, SIGKILL and SIGTERM.
FATAL_EXIT_STATUSES = (2, 130)  # Invalid input or a non-finite loss, and SIGINT: a restart does not help.
CRASH_EXIT_STATUSES = range(1, 256)


@dataclass
class Launch:
    """The configuration and the mutable state of one job on one TPU."""

    tpu: Tpu
    create_options: CreateOptions
    job_id: str
    job_path: Path
    max_restarts: int
    poll_seconds: float
    keep_tpu: bool
    is_possibly_training: bool = False  # If true when the launcher exits, the TPU is not deleted.
    has_started: bool = False  # Failures before the first start are fatal; later ones are treated as transient.
    log_offsets: LogOffsets = field(default_factory=dict)


class TpuLostError(Exception):
    """The TPU no longer exists or is unusable. The job can restart on a new TPU."""


class TrainerStoppedError(Exception):
    """A trainer was interrupted or crashed. The job can restart on the same TPU."""


def log_message(message: str) -> None:
    """Prints `message` to stderr, with a prefix that distinguishes it from the workers' logs."""
    with suppress(OSError):  # A closed terminal must not prevent the TPU's deletion.
        print(f"launch: {message}", file=sys.stderr, flush=True)


def log_delete_command(tpu: Tpu, message: str) -> None:
    """Logs `message`, followed by the gcloud command that deletes `tpu`."""
    log_message(f"{message} It is billed until deleted:\n  {shlex.join(gcloud.build_delete_command(tpu))}")


def delete_tpu(tpu: Tpu, poll_seconds: float) -> None:
    """Deletes `tpu` and waits for the deletion. Raises LaunchError after MAX_DELETE_ATTEMPTS failures.

    The API rejects the request while the TPU is being provisioned, so it is retried every `poll_seconds`.
    """
    log_message(f"Deleting {tpu.name}.")
    for remaining_attempts in reversed(range(MAX_DELETE_ATTEMPTS)):
        try:
            with suppress(gcloud.NotFoundError):
                gcloud.run_command(gcloud.build_delete_command(tpu))
            log_message(f"Deleted {tpu.name}.")
            return
        except LaunchError:
            if not remaining_attempts:
                raise
            time.sleep(poll_seconds)


def delete_tpu_or_warn(tpu: Tpu, poll_seconds: float) -> None:
    """Calls `delete_tpu`. If that fails or is interrupted, logs the delete command and re-raises."""
    try:
        delete_tpu(tpu, poll_seconds)
    except BaseException:
        log_delete_command(tpu, f"{tpu.name} may still exist.")
        raise


def _describe_with_retries(launch: Launch) -> Resource | None:
    for _ in range(MAX_FAILED_POLLS - 1):
        try:
            return gcloud.describe_resource(launch.tpu)
        except LaunchError as error:
            log_message(f"Retrying after an error: {error}")
            time.sleep(launch.poll_seconds)
    return gcloud.describe_resource(launch.tpu)


def check_tpu_state(launch: Launch) -> str:
    """Returns the state of `launch.tpu`. Raises TpuLostError if it does not exist or is in a terminal state.

    Raises LaunchError if the API stays unreachable, or if the TPU is FAILED before the job has ever started.
    """
    resource = _describe_with_retries(launch)
    if resource is None:
        raise TpuLostError(f"{launch.tpu.name} no longer exists.")
    if resource.state in gcloud.TERMINAL_STATES:
        message = f"{launch.tpu.name} is {resource.state}. {resource.detail}".strip()
        if resource.state == "FAILED" and not launch.has_started:
            raise LaunchError(message)
        raise TpuLostError(message)
    return resource.state


def wait_until_ready(launch: Launch) -> None:
    """Polls until `launch.tpu` is ready. There is no timeout: a queued resource may stay queued indefinitely."""
    previous_state = None
    while (state := check_tpu_state(launch)) not in gcloud.READY_STATES:
        if state != previous_state:
            log_message(f"{launch.tpu.name} is {state}.")
        previous_state = state
        time.sleep(launch.poll_seconds)


def start_trainers(launch: Launch) -> None:
    """Installs and starts the job on every worker, unless it is already running on all of them.

    Raises LaunchError if a worker is running a job other than `launch.job_id`, or if a command fails.
    """
    statuses = remote.fetch_statuses(launch.tpu)
    if any(status.is_running and status.job_id != launch.job_id for status in statuses):
        launch.is_possibly_training = True
        raise LaunchError(f"{launch.tpu.name} is training with other arguments. Choose another name, or delete it.")
    if all(status.is_running for status in statuses):
        log_message("The job is already running; attaching to it.")
        return
    if any(status.is_running for status in statuses):
        log_message("Stopping the remaining trainers.")
        remote.run_on_all_workers(launch.tpu, remote.STOP_COMMAND)
    launch.is_possibly_training = False
    launch.log_offsets = {status.worker_index: status.log_bytes for status in statuses}
    log_message(f"Installing on {len(statuses)} worker(s).")
    remote.upload_job(launch.tpu, launch.job_path, worker_count=len(statuses))
    # Two commands, so that no worker times out in JAX's initialization while another is still installing.
    remote.run_on_all_workers(launch.tpu, remote.INSTALL_COMMAND)
    remote.run_on_all_workers(launch.tpu, remote.START_COMMAND.format(attempt_id=uuid.uuid4().hex))


def classify_failure(statuses: list[WorkerStatus]) -> TrainerStoppedError | LaunchError | None:
    """Returns TrainerStoppedError if `statuses` show a recoverable failure, LaunchError if a fatal one, else None."""
    failed_statuses = [status for status in statuses if not status.is_running and status.exit_status != 0]
    # An interruption takes precedence, because the peers of an interrupted worker also exit with errors.
    for exit_statuses, error_type in (
        (INTERRUPT_EXIT_STATUSES, TrainerStoppedError),
        (FATAL_EXIT_STATUSES, LaunchError),
        (CRASH_EXIT_STATUSES, TrainerStoppedError),
    ):
        for status in failed_statuses:
            if status.exit_status in exit_statuses:
                return error_type(f"{status}.".capitalize())
    return None


def monitor_trainers(launch: Launch) -> None:
    """Prints the workers' logs until every trainer has succeeded.

    Raises the error from `classify_failure`, or TpuLostError if the TPU is lost or its workers stay unreachable.
    """
    launch.is_possibly_training = True
    launch.has_started = True
    log_message("Training. Ctrl-C now leaves it running.")
    failed_poll_count = 0
    while failed_poll_count < MAX_FAILED_POLLS:
        try:
            statuses = remote.fetch_statuses(launch.tpu)
            remote.print_new_logs(launch.tpu, statuses, launch.log_offsets)
        except LaunchError as error:
            check_tpu_state(launch)
            log_message(f"Cannot reach every worker: {error}")
            failed_poll_count += 1
        else:
            failed_poll_count = 0
            failure = classify_failure(statuses)
            launch.is_possibly_training = not failure and any(status.is_running for status in statuses)
            if failure:
                raise failure
            if not launch.is_possibly_training:
                return
        time.sleep(launch.poll_seconds)
    raise TpuLostError(f"The workers did not respond to {MAX_FAILED_POLLS} consecutive polls.")


def run_attempt(launch: Launch) -> None:
    """Waits for `launch.tpu`, which must already be requested, then starts the trainers and monitors them."""
    wait_until_ready(launch)
    try:
        start_trainers(launch)
    except LaunchError as error:
        check_tpu_state(launch)  # A preemption first appears as a failed command.
        if launch.has_started and not launch.is_possibly_training:
            raise TpuLostError(str(error)) from None
        raise
    monitor_trainers(launch)


def create_tpu(launch: Launch) -> None:
    """Requests `launch.tpu`. Raises LaunchError if the name is taken, or on a failure before the job has started.

    A request that has succeeded before most likely fails for lack of capacity. That raises TpuLostError after a delay.
    """
    log_message(f"Creating {launch.tpu.name} ({launch.create_options.accelerator}).")
    try:
        gcloud.run_command(gcloud.build_create_command(launch.tpu, launch.create_options))
    except LaunchError as error:
        # Another client has just created a TPU with this name, which must not be deleted.
        launch.is_possibly_training = "ALREADY_EXISTS" in str(error)
        if launch.is_possibly_training or not launch.has_started:
            raise
        log_message(f"{error} Waiting before the next attempt.")
        time.sleep(launch.poll_seconds * CREATE_BACKOFF_POLLS)
        raise TpuLostError("No TPU was created.") from None


def train_with_restarts(launch: Launch, tpu_exists: bool) -> None:
    """Runs attempts until one succeeds, creating the TPU first unless `tpu_exists`.

    Each attempt resumes from the last checkpoint. Raises LaunchError after `launch.max_restarts` restarts.
    """
    for restart_count in range(launch.max_restarts + 1):
        try:
            if not tpu_exists:
                create_tpu(launch)
            run_attempt(launch)
            return
        except (TpuLostError, TrainerStoppedError) as error:
            launch.is_possibly_training = False
            tpu_exists = isinstance(error, TrainerStoppedError)
            if restart_count == launch.max_restarts:
                raise LaunchError(
                    f"{error} Reached --max-restarts={launch.max_restarts}; run the same command to resume."
                ) from None
            log_message(f"{error} Restart {restart_count + 1} of {launch.max_restarts}.")
            if not tpu_exists:
                delete_tpu(launch.tpu, launch.poll_seconds)


def _validate_existing_resource(launch: Launch, resource: Resource) -> None:
    name = launch.tpu.name
    if not resource.is_managed:
        raise LaunchError(f"{name} exists and was not created by this launcher. Choose another name.")
    requested_accelerator = launch.create_options.accelerator
    if resource.accelerator != requested_accelerator:
        log_delete_command(launch.tpu, f"{name} exists.")
        raise LaunchError(f"{name} is a {resource.accelerator}, but --accelerator is {requested_accelerator}.")


def supervise_job(launch: Launch) -> None:
    """Trains `launch` to completion. On every exit path, it deletes the TPU or logs the command that does.

    Raises LaunchError if an existing TPU with the same name cannot be used, and SystemExit(1) if training fails.
    """
    launch.tpu, resource = gcloud.find_resource(launch.tpu)
    name = launch.tpu.name
    if resource:
        _validate_existing_resource(launch, resource)
    launch.is_possibly_training = resource is not None and resource.state in gcloud.READY_STATES
    # Also logged in advance, because nothing can be logged after SIGKILL or a power loss.
    log_delete_command(launch.tpu, f"If this launcher is killed, {name} is not deleted.")
    try:
        train_with_restarts(launch, tpu_exists=resource is not None)
        log_message("Training has finished.")
    except LaunchError as error:
        log_message(str(error))  # Logged here, so that a slow or failing deletion cannot hide it.
        raise SystemExit(1) from None
    finally:
        if launch.is_possibly_training:
            log_delete_command(launch.tpu, f"{name} is left running, unmonitored; run the same command to reattach.")
        elif launch.keep_tpu:
            log_delete_command(launch.tpu, f"{name} is not deleted, because --keep is set.")
        else:
            delete_tpu_or_warn(launch.tpu, launch.poll_seconds)
