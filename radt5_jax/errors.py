"""Exceptions that end a command with a message instead of a traceback, and their exit statuses."""

import sys
from collections.abc import Callable

# The scripts in `launch` restart a trainer after any failure except USER_ERROR_STATUS and SIGINT.
FAILURE_STATUS = 1  # Also Python's status for an uncaught exception.
USER_ERROR_STATUS = 2  # Also Typer's status for an invalid option.


class UserError(Exception):
    """An error that the user can fix. The message names the file, row and cause, and never quotes report text."""


class TransientError(UserError):
    """A failure of storage or the network, after which the same command may succeed."""


class PreemptedError(Exception):
    """Raised after the signal `signal_number` requested a stop and all progress has been saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("stopped with nothing lost; run the same command to resume")
        self.signal_number = signal_number


def get_exit_status(error: Exception) -> int:
    """Returns USER_ERROR_STATUS if repeating the command cannot avoid `error`, and otherwise FAILURE_STATUS."""
    is_permanent = isinstance(error, UserError) and not isinstance(error, TransientError)
    return USER_ERROR_STATUS if is_permanent else FAILURE_STATUS


def run_command(command: Callable[[], object]) -> None:
    """Calls `command`, and reports expected failures on standard error without a traceback.

    Exits with `get_exit_status` on UserError or OSError, and with 128 plus the signal number on PreemptedError.
    """
    try:
        command()
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(get_exit_status(error))
    except PreemptedError as error:
        print(error, file=sys.stderr)
        sys.exit(128 + error.signal_number)
