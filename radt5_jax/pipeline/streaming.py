"""Runs `predict` and `label` one chunk at a time, in constant memory, and resumes them after an interruption."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from radt5_jax.artifacts.formats import CHECKPOINTS_DIRECTORY, RESULT_FILE
from radt5_jax.outputs.chunked_job import ChunkedJob, ProcessGroup
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.journal import Chunk, Journal
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.row_source import InputRow, RowSource
from radt5_jax.tasks import Record

_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin", ".msgpack", ".pth", ".model")


@dataclass(frozen=True)
class StreamingJob:
    """Maps each row of `source` to one output record."""

    description: str  # Labels the progress.
    source: RowSource
    spec: ColumnSpec
    process_rows: Callable[[list[InputRow]], Chunk]
    chunk_size_range: tuple[int, int]
    compute_fingerprint: Callable[[], dict[str, Any]]  # The model and the settings. Every process calls it.
    columns: Sequence[str]  # The first columns of a table output.
    process_group: ProcessGroup = ProcessGroup()  # noqa: RUF009  # It is immutable.

    def run(
        self, output: OutputFile | None, on_record: Callable[[Record], None], *, overwrite: bool, is_resumable: bool
    ) -> tuple[int, Counter[str]]:
        """Writes the records to `output`, passes each to `on_record`, and returns the row count and summed counts.

        Only the primary process has an `output`. If `is_resumable`, finished chunks are kept in `OUTPUT.partial` until
        `output` is written. Raises UserError before any work if the input is invalid, or if that directory has chunks
        of another input, model or settings and `overwrite` is not set.
        """
        row_count, input_digest = self.source.validate_rows(self.spec)
        job = ChunkedJob(
            description=self.description,
            origin=self.source.name,
            iterate_rows=lambda: self.source.iterate_input_rows(self.spec),
            row_count=row_count,
            process_rows=self.process_rows,
            chunk_size_range=self.chunk_size_range,
            process_group=self.process_group,
        )
        journal = None
        if is_resumable:
            fingerprint = {"the input": input_digest} | self.compute_fingerprint()
            if output:
                journal = Journal(output.path.with_name(f"{output.path.name}.partial"), fingerprint)
            job.fill_journal(journal, overwrite=overwrite)
            chunks: Iterable[Chunk] = journal.read_chunks() if journal else ()
        else:
            chunks = job.process_chunks()

        counts: Counter[str] = Counter()

        def iterate_records() -> Iterator[Record]:
            for chunk in chunks:
                counts.update(chunk.counts)
                for record in chunk.records:
                    on_record(record)
                    yield record

        with self.process_group.synchronize():
            if output:
                output.write_records(iterate_records(), self.columns)
            else:
                for _ in iterate_records():
                    pass
            if journal:
                journal.delete_directory()
        return row_count, counts


def compute_files_digest(model: PathLike) -> str:
    """Returns a SHA-256 of the files that define `model`: one file, or the manifests and weights in a directory.

    A run is defined by its manifest, its results and its checkpoint steps. A name without a file stands for itself.
    """
    path = get_absolute_path(model)
    if not path.exists():
        return str(model)
    digest = hashlib.sha256()
    files = [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix in _MODEL_FILE_SUFFIXES]
        files += path.glob(f"*/{RESULT_FILE}")
        digest.update(repr(sorted(step.name for step in path.glob(f"{CHECKPOINTS_DIRECTORY}/*"))).encode())
    for file in sorted(files):
        stream: Any
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()
