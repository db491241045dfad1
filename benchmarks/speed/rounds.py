"""Times functions and commands, and runs several systems in interleaved rounds, each in its own process."""

import contextlib
import functools
import importlib
import multiprocessing
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

# The interpreter arguments that run `radt5` and `radt5-prep`, for `time_command`.
RADT5_ARGUMENTS = ("-m", "radt5_jax")
PREP_ARGUMENTS = ("-c", "from radt5_prep.cli import main; main()")
RADT5_SYSTEM = "radt5"  # The name of the system that every baseline is compared with.


@dataclass
class Round:
    """One timed pass over a workload. `details` holds optional results, such as the compile time."""

    example_count: int
    seconds: float
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def examples_per_second(self) -> float:
        return self.example_count / self.seconds


System = Callable[[], Iterator[Round]]  # Loads a model and warms up, then runs one round for each `next` call.


@dataclass
class Measurement:
    """The rounds of one system, and the peak resident memory of its process."""

    rounds: list[Round]
    peak_megabytes: float

    @property
    def examples_per_second(self) -> float:
        """The median over the rounds."""
        return statistics.median(result.examples_per_second for result in self.rounds)

    @property
    def details(self) -> dict[str, Any]:
        """The details of the last round."""
        return self.rounds[-1].details

    def compute_speedups(self, baseline: "Measurement") -> list[float]:
        """Returns this system's throughput divided by that of `baseline`, for each round."""
        return [
            result.examples_per_second / baseline_result.examples_per_second
            for result, baseline_result in zip(self.rounds, baseline.rounds, strict=True)
        ]


@dataclass
class CommandResult:
    """The wall time, peak resident memory, and combined stdout and stderr of a command."""

    seconds: float
    peak_megabytes: float
    output: str

    def to_measurement(self) -> Measurement:
        """Returns a measurement with one round, which counts the command as one example."""
        return Measurement([Round(1, self.seconds)], self.peak_megabytes)


def run_interleaved(
    systems: Mapping[str, System], round_count: int, *, after_concurrent_warmup: Callable[[], object] | None = None
) -> dict[str, Measurement]:
    """Runs `round_count` rounds of each of `systems`, alternating between them, and returns measurements by name.

    With `after_concurrent_warmup`, all systems first run an untimed round at once, and then that function is called.
    """
    measurements = {name: Measurement(rounds=[], peak_megabytes=0) for name in systems}
    with contextlib.ExitStack() as stack:
        spawn_context = multiprocessing.get_context("spawn")
        executors = {name: stack.enter_context(ProcessPoolExecutor(1, spawn_context)) for name in systems}
        unstarted_systems = dict(systems)
        if after_concurrent_warmup:
            warmups = [executor.submit(_run_round, unstarted_systems.pop(name)) for name, executor in executors.items()]
            for warmup in warmups:
                warmup.result()
            after_concurrent_warmup()
        for _ in range(round_count):
            for name, executor in executors.items():
                result, peak_megabytes = executor.submit(_run_round, unstarted_systems.pop(name, None)).result()
                measurements[name].rounds.append(result)
                measurements[name].peak_megabytes = peak_megabytes
    return measurements


_round_iterator: Iterator[Round] = iter(())  # The system of the current worker process.


def _run_round(new_system: System | None) -> tuple[Round, float]:
    """Starts `new_system` if one is given, and returns the next round and the process's peak memory in megabytes."""
    global _round_iterator
    with contextlib.redirect_stdout(sys.stderr):
        if new_system:
            _round_iterator = new_system()
        return next(_round_iterator), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def make_radt5_system(function_name: str, *arguments: object) -> System:
    """Returns a system that calls `function_name` of `benchmarks.speed.radt5` with `arguments`.

    Only that system's worker process imports the module, so JAX does not count toward the baselines' memory.
    """
    return functools.partial(_call_radt5_function, function_name, *arguments)


def _call_radt5_function(function_name: str, *arguments: object) -> Iterator[Round]:
    module = importlib.import_module("benchmarks.speed.radt5")
    return getattr(module, function_name)(*arguments)


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Calls `function`, and returns its result and the elapsed seconds."""
    start_time = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start_time


def time_command(arguments: Sequence[object], kill_on_text: str | None = None) -> CommandResult:
    """Runs Python with `arguments` until it exits, or kills it at the first output line that contains `kill_on_text`.

    Exits with the command's output as the message if the command fails.
    """
    start_time = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = []
    for line in process.stdout or ():
        if kill_on_text and kill_on_text in line:
            break
        lines.append(line)
    if kill_on_text:
        os.kill(process.pid, signal.SIGKILL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    output = "".join(lines)
    expected_wait_status = signal.SIGKILL if kill_on_text else 0
    if wait_status != expected_wait_status:
        sys.exit(output)
    return CommandResult(time.perf_counter() - start_time, usage.ru_maxrss / 1024, output)
