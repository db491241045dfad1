"""A program that interrupts writes with a signal at every step.

Usage: python -m tests.support.interrupted_write {import,file} SIGNAL DIRECTORY
Forks one child per step, so that the libraries are imported once. Child N writes to DIRECTORY/N, and receives the
signal just before its Nth change to the file system. The last child completes without a signal.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_prep.output import ImportResult, save_result

OLD_SPLITS = {"train": [{"text": "old"}], "dev": [{"text": "old"}], "test": [{"text": "old"}]}
NEW_SPLITS = {"train": [{"text": "new"}], "dev": [], "test": [{"text": "new"}]}
CHANGE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"}


def write_output(kind, directory, splits):
    if kind == "import":
        save_result(ImportResult("nli", splits), directory, overwrite=True)
    else:
        OutputFile(directory / "out.csv", ReplacePolicy("radt5 predict")).write_records(splits["train"])


def send_signal_at_step(signal_number, signal_step):
    steps = itertools.count()

    def count_event(event, _arguments):
        if event in CHANGE_EVENTS and next(steps) == signal_step:
            signal.raise_signal(signal_number)

    sys.addaudithook(count_event)


def main(kind, signal_name, parent_directory):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits SIG_IGN.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # So does `nohup`.
    for step in itertools.count():
        directory = Path(parent_directory, str(step))
        write_output(kind, directory, OLD_SPLITS)
        if not (process_id := os.fork()):
            send_signal_at_step(signal.Signals[signal_name], step)
            try:
                write_output(kind, directory, NEW_SPLITS)
            except (KeyboardInterrupt, SystemExit):
                os._exit(1)
            os._exit(0)
        if os.waitpid(process_id, 0)[1] == 0:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
