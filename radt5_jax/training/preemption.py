"""Handles SIGTERM and SIGINT, so that training stops at a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from radt5_jax.distributed import multihost
from radt5_jax.errors import PreemptedError


class PreemptionHandler:
    """Records SIGTERM and SIGINT in `signal_number`, so that the caller can save before it exits.

    A SIGINT after the first signal terminates the process immediately.
    """

    def __init__(self) -> None:
        self.signal_number = 0

    @contextlib.contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Installs the signal handlers during the block. It is a no-op outside the main thread."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        signal_numbers = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
        previous_handlers = {number: signal.signal(number, self._record_signal) for number in signal_numbers}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def raise_if_preempted(self) -> None:
        """Raises PreemptedError in every process if any has received a signal. Every process must call it."""
        if signal_number := int(multihost.all_gather_int(self.signal_number).max()):
            raise PreemptedError(signal_number)

    def _record_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        self.signal_number = signal_number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
