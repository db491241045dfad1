"""Builds and runs the gcloud commands that create, describe, connect to and delete a TPU VM or a queued resource."""

import json
import shlex
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import LaunchError

DEFAULT_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
ROUTE_FLAGS = {"external": [], "internal": ["--internal-ip"], "iap": ["--tunnel-through-iap"]}
MANAGED_DESCRIPTION = "Made by the radt5 launcher"  # `run` reuses and deletes only TPUs with this description.
READY_STATES = ("READY", "ACTIVE")
TERMINAL_STATES = ("PREEMPTED", "TERMINATED", "STOPPING", "STOPPED", "SUSPENDING", "SUSPENDED", "FAILED", "DELETING")
# Without these timeouts, ssh to a preempted VM blocks for hours.
SSH_OPTIONS = ("-oConnectTimeout=15", "-oServerAliveInterval=15")
PROGRESS_PREFIXES = ("Using ssh batch size", "Using scp batch size", "SSH: Attempting", "SCP: Attempting")
ERROR_PREFIX = "ERROR: (gcloud."
MAX_ERROR_LENGTH = 600
MAX_ERROR_LINES = 15


@dataclass(frozen=True)
class Tpu:
    """The name and location of a TPU, and the ssh route to it. A queued resource and its node have the same name."""

    name: str
    project: str
    zone: str
    queued: bool = False
    route: str = "external"  # A key of ROUTE_FLAGS.


@dataclass(frozen=True)
class CreateOptions:
    """The parameters of the request that creates a TPU."""

    accelerator: str
    runtime: str
    spot: bool
    extra_flags: list[str]


@dataclass(frozen=True)
class Resource:
    """The API's description of a TPU VM or a queued resource."""

    state: str
    accelerator: str
    is_managed: bool  # Whether this launcher created it.
    detail: str


class NotFoundError(LaunchError):
    """The API responded with NOT_FOUND."""


def resolve_create_options(accelerator: str, runtime: str | None, spot: bool, extra_flags: list[str]) -> CreateOptions:
    """Returns options with the API's name for `accelerator`, and its default runtime if `runtime` is None.

    Raises LaunchError if `runtime` is None and `accelerator` has no default.
    """
    accelerator = accelerator.replace("v5e-", "v5litepod-")
    generation = accelerator.partition("-")[0]
    runtime = runtime or DEFAULT_RUNTIMES.get(generation)
    if not runtime:
        raise LaunchError(
            f"--accelerator {accelerator} has no default runtime: pass --runtime, or use v4-N, v5e-N, v5p-N or v6e-N."
        )
    return CreateOptions(accelerator, runtime, spot, extra_flags)


def _build_location_flags(tpu: Tpu) -> list[str]:
    return [f"--project={tpu.project}", f"--zone={tpu.zone}"]


def _build_resource_command(tpu: Tpu, verb: str, *flags: str) -> list[str]:
    group = "queued-resources" if tpu.queued else "tpu-vm"
    return ["gcloud", "compute", "tpus", group, verb, tpu.name, *_build_location_flags(tpu), *flags]


def build_create_command(tpu: Tpu, options: CreateOptions) -> list[str]:
    """Returns the command that creates `tpu` with `options`."""
    flags = [f"--accelerator-type={options.accelerator}", f"--description={MANAGED_DESCRIPTION}"]
    if tpu.queued:
        flags += [f"--node-id={tpu.name}", f"--runtime-version={options.runtime}"]
    else:
        flags.append(f"--version={options.runtime}")
    if options.spot:
        flags.append("--spot")
    return _build_resource_command(tpu, "create", *flags, *options.extra_flags)


def build_delete_command(tpu: Tpu) -> list[str]:
    """Returns the command that deletes `tpu`. For a queued resource, it also deletes the node."""
    flags = ["--force"] if tpu.queued else []
    return _build_resource_command(tpu, "delete", *flags)


def _build_connect_command(tpu: Tpu, verb: str, *arguments: str) -> list[str]:
    release_track = ["alpha"] if tpu.route == "iap" else []  # Only the alpha track can tunnel through IAP.
    flags = [*_build_location_flags(tpu), *ROUTE_FLAGS[tpu.route]]
    flags += [f"--{verb}-flag={option}" for option in SSH_OPTIONS]
    return ["gcloud", *release_track, "compute", "tpus", "tpu-vm", verb, *arguments, *flags]


def build_ssh_command(tpu: Tpu, shell_command: str, worker: str = "all") -> list[str]:
    """Returns the command that runs `shell_command` on `worker`, which is a worker index or "all"."""
    return _build_connect_command(tpu, "ssh", tpu.name, f"--worker={worker}", f"--command={shell_command}")


def build_scp_command(tpu: Tpu, paths: list[Path], worker_index: int) -> list[str]:
    """Returns the command that copies `paths` to the home directory of worker `worker_index`.

    It addresses a single worker because --worker=all requires the key to be in the ssh agent.
    """
    return _build_connect_command(tpu, "scp", *map(str, paths), f"{tpu.name}:", f"--worker={worker_index}")


def _extract_error_message(stderr: str) -> str:
    """Returns gcloud's last error in `stderr`, or else the last distinct lines that the workers wrote."""
    if ERROR_PREFIX in stderr:
        last_error = stderr[stderr.rindex(ERROR_PREFIX) :].removeprefix("ERROR:")
        return " ".join(last_error.split())[:MAX_ERROR_LENGTH]
    lines = [line for line in stderr.splitlines() if line.strip() and not line.startswith(PROGRESS_PREFIXES)]
    distinct_lines = list(dict.fromkeys(lines))
    return "\n".join(distinct_lines[-MAX_ERROR_LINES:])


def run_command(command: list[str]) -> str:
    """Runs the gcloud `command` without prompts and returns its standard output.

    Raises NotFoundError if the API responds with NOT_FOUND, and LaunchError on any other failure.
    """
    try:
        result = subprocess.run(
            [*command, "--quiet"], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise LaunchError("gcloud is not on the PATH: install the Google Cloud CLI.") from None
    if result.returncode == 0:
        return result.stdout
    message = _extract_error_message(result.stderr) or f"{shlex.join(command)} failed."
    if ") NOT_FOUND:" in message:
        raise NotFoundError(message)
    raise LaunchError(message)


def describe_resource(tpu: Tpu) -> Resource | None:
    """Returns the description of `tpu`, or None if it does not exist. Raises LaunchError if the request fails."""
    try:
        output = run_command(_build_resource_command(tpu, "describe", "--format=json"))
    except NotFoundError:
        return None
    response: dict[str, Any] = json.loads(output)
    if tpu.queued:
        node = response.get("tpu", {}).get("nodeSpec", [{}])[0].get("node", {})
        status = response.get("state", {})
        detail = status.get("failedData", {}).get("error", {}).get("message", "")
    else:
        node = status = response
        detail = response.get("healthDescription", "")
    return Resource(
        state=status.get("state", "STATE_UNSPECIFIED"),
        accelerator=node.get("acceleratorType", ""),
        is_managed=node.get("description") == MANAGED_DESCRIPTION,
        detail=detail,
    )


def find_resource(tpu: Tpu) -> tuple[Tpu, Resource | None]:
    """Returns `tpu` with `queued` set to match the existing resource, and that resource; or `tpu` and None.

    A queued resource owns its node, so it takes precedence over the TPU VM of the same name.
    """
    for queued in (True, False):
        candidate = replace(tpu, queued=queued)
        if resource := describe_resource(candidate):
            return candidate, resource
    return tpu, None
