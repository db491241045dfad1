"""Records that a model generates before a stage trains. They are stored with the stage's predictions."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from radt5_jax.artifacts.formats import CHECKPOINTS_DIRECTORY, PREDICTIONS_DIRECTORY
from radt5_jax.distributed import multihost
from radt5_jax.inference.predictor import PROCESS_GROUP, get_chunk_size_range
from radt5_jax.outputs.chunked_job import ChunkedJob
from radt5_jax.outputs.journal import Chunk, Journal
from radt5_jax.storage import encode_jsonl, read_jsonl, write_records
from radt5_jax.tasks import Record

_JOURNAL_SUFFIX = ".chunks"


def read_trained_records(path: epath.Path) -> list[Record] | None:
    """Returns the records at `path` if its stage has a checkpoint, which was trained on them, and otherwise None.

    They are not generated again, since other hardware would generate other texts.
    """
    stage_directory = path.parent.parent
    with multihost.synchronize_processes():
        has_checkpoint = any(stage_directory.glob(f"{CHECKPOINTS_DIRECTORY}/*"))
        return read_jsonl(path) if has_checkpoint and path.exists() else None


def generate_records(
    path: epath.Path,
    rows: Sequence[Any],
    process_rows: Callable[[list[Any]], list[Record]],
    fingerprint: Mapping[str, Any],
) -> list[Record]:
    """Writes a record for each of `rows` to `path`, and returns them. Every process must call it.

    Finished chunks are kept until `delete_journals`, and reused unless `rows` or `fingerprint` have changed.
    """
    journal = None
    if multihost.is_primary_process():
        digest = hashlib.sha256()
        for line in encode_jsonl({"row": row} for row in rows):
            digest.update(line)
        journal = Journal(path.with_suffix(_JOURNAL_SUFFIX), {"the input": digest.hexdigest(), **fingerprint})
    job = ChunkedJob(
        description=path.stem,
        origin=str(path),
        iterate_rows=lambda: rows,
        row_count=len(rows),
        process_rows=lambda chunk_rows: Chunk(process_rows(chunk_rows)),
        chunk_size_range=get_chunk_size_range(),
        process_group=PROCESS_GROUP,
    )
    job.fill_journal(journal, overwrite=True)
    with multihost.synchronize_processes():
        if journal:
            write_records(path, (record for chunk in journal.read_chunks() for record in chunk.records))
    with multihost.synchronize_processes():
        return read_jsonl(path)


def delete_journals(stage_directory: epath.Path) -> None:
    """Deletes the chunks of `generate_records`, which a stage needs only until it has a checkpoint."""
    with multihost.synchronize_processes():
        if multihost.is_primary_process():
            for directory in stage_directory.glob(f"{PREDICTIONS_DIRECTORY}/*{_JOURNAL_SUFFIX}"):
                Journal(directory, {}).delete_directory()
