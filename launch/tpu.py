"""Train on a Cloud TPU: radt5-launch run NAME --project P --zone Z --accelerator v6e-8 -- RECIPE ..."""

import argparse
import re
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import LaunchError, gcloud, remote, supervisor
from .gcloud import CreateOptions, Resource, Tpu
from .job import Job, build_tpu_job, write_job_file
from .worker import WORKER_INDEX_FILE

TRAINER_ARGUMENTS_HELP = (
    "The arguments of `radt5 train` follow --: RECIPE [key=value ...] --data gs://... --out gs://..."
)


def _parse_tpu_name(text: str) -> str:
    """Accepts only names that the API allows, which scp cannot mistake for a user or a path."""
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(
            f"expected up to 63 lowercase letters, digits and inner hyphens, beginning with a letter, got {text!r}"
        )
    return text


def _parse_environment_variable(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator or not name.isidentifier():
        raise argparse.ArgumentTypeError("expected NAME=VALUE")  # `text` is omitted because it may be a token.
    return name, value


def _parse_non_negative_integer(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def _add_tpu_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=_parse_tpu_name, help="the name of the TPU")
    parser.add_argument("--project", required=True, help="the Google Cloud project")
    parser.add_argument("--zone", required=True, help="the zone of the TPU")
    parser.add_argument(
        "--route", choices=gcloud.ROUTE_FLAGS, default="external", help="how ssh connects (default: %(default)s)"
    )
    parser.add_argument(
        "--poll-seconds", type=_parse_non_negative_integer, default=30, help="polling interval (default: %(default)s)"
    )


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = TRAINER_ARGUMENTS_HELP
    parser.add_argument(
        "--env",
        type=_parse_environment_variable,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an environment variable on the workers",
    )


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--accelerator", required=True, help="such as v4-8, v5e-16, v5p-128 or v6e-8")
    parser.add_argument("--runtime", help="the TPU software version (default: derived from --accelerator)")
    parser.add_argument("--spot", action="store_true", help="use a cheaper TPU that may be preempted at any time")
    parser.add_argument("--queued", action="store_true", help="create a queued resource, which waits for capacity")
    parser.add_argument(
        "--max-restarts",
        type=_parse_non_negative_integer,
        default=10,
        help="the limit on restarts after preemptions and crashes (default: %(default)s)",
    )
    parser.add_argument("--keep", action="store_true", help="do not delete the TPU at the end")
    parser.add_argument(
        "--create-flag", action="append", default=[], help="pass a flag to gcloud: --create-flag=--network=NAME"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the files and commands without running them")


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the launcher's own arguments, which precede `--`."""
    parser = argparse.ArgumentParser(prog="radt5-launch", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    run_parser = subparsers.add_parser("run", help="create a TPU, train, resume after preemptions, and delete it")
    status_parser = subparsers.add_parser("status", help="show the state of the TPU and of each worker")
    logs_parser = subparsers.add_parser("logs", help="print every worker's log")
    delete_parser = subparsers.add_parser("delete", help="delete the TPU and its queued resource")
    pack_parser = subparsers.add_parser("pack", help="only write the job file, for SkyPilot")
    for subparser in (run_parser, status_parser, logs_parser, delete_parser):
        _add_tpu_arguments(subparser)
    for subparser in (run_parser, pack_parser):
        _add_job_arguments(subparser)
    _add_run_arguments(run_parser)
    logs_parser.add_argument("--follow", action="store_true", help="keep printing until every trainer exits")
    pack_parser.add_argument(
        "--to", type=Path, default=Path("build", remote.JOB_FILE), help="the output path (default: %(default)s)"
    )
    return parser


def print_plan(tpu: Tpu, create_options: CreateOptions, job: Job) -> None:
    """Prints the files, variable names and commands that running `job` on `tpu` would send."""
    print(f"{remote.JOB_FILE} contains the arguments and:", *job.package.files, sep="\n  ")
    if job.recipe_path:
        print(f"  {job.recipe_path}")
    print("Environment variables set on the workers:", ", ".join(job.env) or "none")
    print("Every worker runs:\n  radt5 train", shlex.join(job.arguments))
    commands = [
        gcloud.build_create_command(tpu, create_options),
        gcloud.build_scp_command(tpu, [Path(remote.UPLOAD_FILE), Path(WORKER_INDEX_FILE)], worker_index=0),
        gcloud.build_ssh_command(tpu, remote.INSTALL_COMMAND),
        gcloud.build_ssh_command(tpu, remote.START_COMMAND.format(attempt_id="ATTEMPT_ID")),
        gcloud.build_ssh_command(tpu, remote.REPORT_COMMAND),
        gcloud.build_delete_command(tpu),
    ]
    print("Commands (scp runs once per worker):", *map(shlex.join, commands), sep="\n  ")


def run_job(tpu: Tpu, job: Job, options: argparse.Namespace) -> None:
    """Runs `job` on `tpu` with the `options` of the `run` command, or prints the plan for a dry run."""
    create_options = gcloud.resolve_create_options(
        options.accelerator, options.runtime, spot=options.spot, extra_flags=options.create_flag
    )
    if options.dry_run:
        print_plan(tpu, create_options, job)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        job_path = Path(temporary_directory, remote.UPLOAD_FILE)
        write_job_file(job, job_path)  # Written once, so that every restart runs the same code.
        launch = supervisor.Launch(
            tpu=tpu,
            create_options=create_options,
            job_id=job.id,
            job_path=job_path,
            max_restarts=options.max_restarts,
            poll_seconds=options.poll_seconds,
            keep_tpu=options.keep,
        )
        supervisor.supervise_job(launch)


def print_status(tpu: Tpu, resource: Resource) -> None:
    """Prints the state of `resource`, the command that deletes `tpu`, and each worker's status if `tpu` is ready."""
    print(f"{tpu.name} ({resource.accelerator}): {resource.state} {resource.detail}".strip())
    supervisor.log_delete_command(tpu, f"{tpu.name} exists.")
    if resource.state in gcloud.READY_STATES:
        print(*remote.fetch_statuses(tpu), sep="\n")


def print_logs(tpu: Tpu, follow: bool, poll_seconds: int) -> None:
    """Prints every worker's complete log. With `follow`, polls every `poll_seconds` until no trainer is running."""
    log_offsets: remote.LogOffsets = {}
    while True:
        statuses = remote.fetch_statuses(tpu)
        remote.print_new_logs(tpu, statuses, log_offsets)
        if not follow or not any(status.is_running for status in statuses):
            return
        time.sleep(poll_seconds)


def dispatch_command(options: argparse.Namespace, trainer_arguments: list[str]) -> None:
    """Runs `options.command`. Only `run` and `pack` use `trainer_arguments`. Raises LaunchError on failure."""
    if options.command == "pack":
        write_job_file(build_tpu_job(trainer_arguments, dict(options.env)), options.to)
        print(options.to)
        return
    is_run_command = options.command == "run"
    tpu = Tpu(
        options.name, options.project, options.zone, queued=is_run_command and options.queued, route=options.route
    )
    if is_run_command:
        run_job(tpu, build_tpu_job(trainer_arguments, dict(options.env)), options)
        return
    tpu, resource = gcloud.find_resource(tpu)
    if resource is None:
        raise LaunchError(f"No TPU or queued resource is named {tpu.name} in project {tpu.project}, zone {tpu.zone}.")
    if options.command == "status":
        print_status(tpu, resource)
    elif options.command == "logs":
        print_logs(tpu, options.follow, options.poll_seconds)
    else:
        supervisor.delete_tpu_or_warn(tpu, options.poll_seconds)


def run_cli(arguments: list[str]) -> int:
    """Runs the command line `arguments`. Returns the exit status: 0 on success, 1 on failure, 130 if interrupted."""
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    options = build_parser().parse_args(arguments[:separator_index])
    try:
        dispatch_command(options, trainer_arguments=arguments[separator_index + 1 :])
    except (LaunchError, OSError) as error:
        supervisor.log_message(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> int:
    """Runs `sys.argv` and returns the exit status. SIGTERM and SIGHUP are handled like Ctrl-C."""
    sys.stdout.reconfigure(line_buffering=True, errors="replace")  # type: ignore[union-attr]
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) != signal.SIG_IGN:  # A signal that nohup ignores stays ignored.
            signal.signal(stop_signal, signal.default_int_handler)
    return run_cli(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
