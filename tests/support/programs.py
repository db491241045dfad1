"""Shell scripts that fake ssh, scp, uv and the trainer, so that the real launcher and worker script run locally."""

import os
import sys
import time

# gcloud ends its ssh command with USER@HOST -- COMMAND, and its scp command with FILE FILE USER@HOST:.
FAKE_SSH = """
while [ "$1" != -- ]; do host=${1#*@}; shift; done; shift
cd "$WORKERS_DIRECTORY/$host" && HOME=$PWD exec bash -c "$*"
"""
FAKE_SCP = """
target=${@: -1}; target=${target#*@}
exec cp "${@: -3:2}" "$WORKERS_DIRECTORY/${target%%:*}"
"""
FAKE_UV = """
[ -z "$INSTALL_ERROR" ] || { echo "$INSTALL_ERROR" >&2; exit 1; }
mkdir -p venv/bin && ln -sf "$(command -v radt5)" venv/bin/radt5
"""
# Records its arguments, and runs until it receives a signal or $EXIT_STATUS_FILE holds its exit status.
FAKE_TRAINER = """
printf '%s\\0' "$@" > "$HOME/arguments"
trap 'echo saved; exit 143' TERM
echo "step 1 of $NOTE"
echo "$$" >> "$TRAINER_PIDS_FILE"
until [ -s "$EXIT_STATUS_FILE" ]; do sleep 0.05; done
echo "last step"
exit "$(cat "$EXIT_STATUS_FILE")"
"""
# Arguments that change if a shell or a format string interprets them.
SPECIAL_ARGUMENTS = [
    "a b  c",
    "it's",
    '"$(touch ran)"',
    "`touch ran`; touch ran",
    "x\ny",
    "*",
    "",
    "≤5 µm",
    "\\",
    "%s {0}",
    "--",
]


def write_programs(directory, **scripts):
    """Writes each of `scripts` to `directory` as an executable bash script."""
    directory.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/bash\n{script}")
        (directory / name).chmod(0o755)


def create_worker_environment(directory):
    """Writes the fake programs under `directory`, and returns the environment variables that select them."""
    write_programs(directory / "bin", ssh=FAKE_SSH, scp=FAKE_SCP, uv=FAKE_UV, radt5=FAKE_TRAINER)
    (directory / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (directory / "trainer_pids").touch()
    return {
        "PATH": f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(directory),
        "WORKERS_DIRECTORY": str(directory / "workers"),
        "TRAINER_PIDS_FILE": str(directory / "trainer_pids"),
        "EXIT_STATUS_FILE": str(directory / "exit_status"),
    }


def set_trainer_exit_status(directory, exit_status):
    """Makes every current and future fake trainer of `directory` exit with `exit_status`."""
    (directory / "exit_status").write_text(str(exit_status))


def read_trainer_pids(directory):
    """Returns the process IDs of all fake trainers that have started in `directory`."""
    return [int(line) for line in (directory / "trainer_pids").read_text().split()]


def read_trainer_arguments(home_directory):
    """Returns the arguments of the last fake trainer that ran with `home_directory`."""
    return (home_directory / "arguments").read_text().split("\0")[:-1]


def wait_until(condition, timeout_seconds=300, poll_seconds=0.05):
    """Polls `condition` until it returns a true value. `timeout_seconds` only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(poll_seconds)
