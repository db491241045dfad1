"""`ChunkedJob`: maps rows to records one chunk at a time, and resumes from a journal after an interruption."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from radt5_jax.console import console, log_info, track_progress
from radt5_jax.errors import UserError
from radt5_jax.outputs.journal import Chunk, Journal
from radt5_jax.storage import exit_on_termination

_LOG_INTERVAL_SECONDS = 30


class ProcessGroup(NamedTuple):
    """How the processes of a job coordinate. The defaults are for a single process, and do not need JAX."""

    synchronize: Callable[[], AbstractContextManager[None]] = nullcontext
    broadcast: Callable[[int], int] = int  # Returns the primary process's value.


@dataclass(frozen=True)
class ChunkedJob[RowT]:
    """Maps each of the `row_count` rows of `iterate_rows` to one output record."""

    description: str  # Labels the progress.
    origin: str  # Names the rows in errors.
    iterate_rows: Callable[[], Iterable[RowT]]
    row_count: int
    process_rows: Callable[[list[RowT]], Chunk]
    chunk_size_range: tuple[int, int]  # Chunks grow from the minimum, so that the first ones are saved soon.
    process_group: ProcessGroup

    def fill_journal(self, journal: Journal | None, *, overwrite: bool) -> None:
        """Processes the rows that `journal` lacks. A process without a journal takes part in the computation."""
        saved_count = 0
        with self.process_group.synchronize():
            if journal:
                journal.prepare_directory(overwrite=overwrite)
                saved_count = sum(len(chunk.records) for chunk in journal.read_chunks())
        saved_count = self.process_group.broadcast(saved_count)
        if journal and saved_count:
            log_info(f"resuming from {journal.directory}, which has {saved_count:,} of {self.row_count:,} records")
        elif journal and self._get_chunk_size(0) < self.row_count:
            log_info(f"keeping finished records in {journal.directory} until the end, so that the command can resume")
        try:
            for chunk in self.process_chunks(saved_count):
                with exit_on_termination(), self.process_group.synchronize():
                    if journal:
                        journal.write_chunk(saved_count, chunk)
                    saved_count += len(chunk.records)
        except KeyboardInterrupt:
            if journal and saved_count:
                log_info(f"stopped with {saved_count:,} records in {journal.directory}; run the same command to resume")
            raise

    def process_chunks(self, start_index: int = 0) -> Iterator[Chunk]:
        """Yields the records of the rows from `start_index` on."""
        rows = islice(self.iterate_rows(), start_index, None)
        log_time = time.monotonic()
        with track_progress(self.description, self.row_count, completed_count=start_index) as on_progress:
            while start_index < self.row_count:
                chunk_size = self._get_chunk_size(start_index)
                chunk_rows = list(islice(rows, chunk_size))
                if len(chunk_rows) < chunk_size:
                    raise UserError(f"{self.origin}: changed while it was being read")
                yield self.process_rows(chunk_rows)
                start_index += chunk_size
                on_progress(chunk_size)
                if not console.is_terminal and time.monotonic() - log_time >= _LOG_INTERVAL_SECONDS:
                    log_info(f"{self.description}: {start_index:,} of {self.row_count:,}")
                    log_time = time.monotonic()

    def _get_chunk_size(self, start_index: int) -> int:
        """Depends only on its arguments, so that a resumed job forms the same batches, which round identically."""
        min_size, max_size = self.chunk_size_range
        chunk_size = min(max(start_index, min_size), max_size)
        remaining_count = self.row_count - start_index
        return remaining_count if remaining_count < 1.5 * chunk_size else chunk_size
