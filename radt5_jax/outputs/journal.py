"""The finished chunks of an unfinished output, kept beside it so that the same command can resume."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from radt5_jax.errors import UserError
from radt5_jax.storage import PRIVATE_DIRECTORY_MODE, is_remote, read_json, write_json

_FINGERPRINT_FILE = "job.json"
_CHUNK_OR_TEMPORARY_NAME = re.compile(r"\d{10}\.json|\..*\.partial")


@dataclass
class Chunk:
    """The output records of consecutive input rows, and the counts that a command reports when it finishes."""

    records: list[dict[str, Any]]
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Journal:
    """An owner-only directory with one file per chunk, since a bucket cannot append to a file."""

    directory: epath.Path
    fingerprint: Mapping[str, Any]  # Everything that determines the records, as JSON values by display name.

    def prepare_directory(self, *, overwrite: bool) -> None:
        """Keeps the saved chunks if they match `fingerprint`.

        Raises UserError if they do not, unless `overwrite` allows deleting them, or if `directory` is not a journal.
        """
        if not self.directory.exists():
            return
        if not self.directory.is_dir() or any(not self._is_own_file(path) for path in self.directory.iterdir()):
            raise UserError(f"{self.directory} is needed for unfinished work, but holds other data; move it")
        fingerprint_path = self.directory / _FINGERPRINT_FILE
        saved = read_json(fingerprint_path) if fingerprint_path.exists() else {}
        changed_names = [name for name in saved or self.fingerprint if saved.get(name) != self.fingerprint.get(name)]
        if not changed_names:
            return
        if self._get_chunk_path(0).exists() and not overwrite:
            raise UserError(
                f"cannot resume from {self.directory}: these have changed: {', '.join(changed_names)}. "
                "Restore them, use another --out, or pass --overwrite to start again"
            )
        self.delete_directory()

    def read_chunks(self) -> Iterator[Chunk]:
        """Yields the saved chunks in order, from the first row up to the first gap."""
        start_index = 0
        while (path := self._get_chunk_path(start_index)).exists():
            content = read_json(path)
            start_index += len(content["records"])
            yield Chunk(content["records"], Counter(content["counts"]))

    def write_chunk(self, start_index: int, chunk: Chunk) -> None:
        """Saves `chunk`, whose first record has the index `start_index` in the output."""
        if start_index == 0:
            if not is_remote(self.directory):
                self.directory.parent.mkdir(parents=True, exist_ok=True)
                self.directory.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
            write_json(self.directory / _FINGERPRINT_FILE, self.fingerprint, private=True)
        write_json(self._get_chunk_path(start_index), {"records": chunk.records, "counts": chunk.counts}, private=True)

    def delete_directory(self) -> None:
        """Deletes the journal. The fingerprint goes last, so that a crash leaves no chunk without it."""
        if self.directory.exists():
            for path in self.directory.iterdir():
                if _CHUNK_OR_TEMPORARY_NAME.fullmatch(path.name):
                    path.unlink()
            self.directory.rmtree()

    def _get_chunk_path(self, start_index: int) -> epath.Path:
        return self.directory / f"{start_index:010d}.json"

    @staticmethod
    def _is_own_file(path: epath.Path) -> bool:
        return path.name == _FINGERPRINT_FILE or _CHUNK_OR_TEMPORARY_NAME.fullmatch(path.name) is not None
