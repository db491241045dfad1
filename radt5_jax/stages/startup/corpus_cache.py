"""`CorpusCache`: the records and the retrieved examples that several runs, or several starts of one run, share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import NEIGHBORS_FILE
from radt5_jax.config.schema import Recipe
from radt5_jax.console import log_info
from radt5_jax.data.directory import DataFile
from radt5_jax.data.loading import read_corpus
from radt5_jax.data.retrieval import MAX_EXACT_RECORDS, RetrievalIndex
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike, read_arrays
from radt5_jax.tasks import Record

RecordsByFile = dict[DataFile, list[Record]]
Neighbors = dict[str, np.ndarray]  # The results of `RetrievalIndex.find_examples`, by the digest of the search.


@dataclass
class CorpusCache:
    """Reads the files in `data_directory` and searches their neighbors once, for all recipes that select them."""

    data_directory: PathLike | None
    _records: dict[str, RecordsByFile] = field(default_factory=dict)
    _neighbors: Neighbors = field(default_factory=dict)

    def read_records(self, recipe: Recipe) -> RecordsByFile:
        """Returns the result of `read_corpus` for `recipe`."""
        selections = [(stage.mixed_tasks, stage.corpora, stage.is_training_stage) for stage in recipe.stages.values()]
        key = repr((selections, recipe.used_tasks, recipe.tasks, recipe.columns, recipe.sources))
        if key not in self._records:
            self._records[key] = read_corpus(recipe, self.data_directory)
        return self._records[key]

    def load_neighbors(self, run_directory: epath.Path) -> None:
        """Adds the neighbors that are stored in `run_directory`, if it has any."""
        path = run_directory / NEIGHBORS_FILE
        try:
            self._neighbors |= read_arrays(path) if path.exists() else {}
        except UserError as error:
            log_info(f"warning: {error}; searching again")

    def add_retrieved_examples(
        self, records_by_file: Mapping[DataFile, list[Record]], index: RetrievalIndex | None
    ) -> tuple[RecordsByFile, Neighbors]:
        """Returns `records_by_file` with examples from `index` in the files of its task, and the neighbors used."""
        augmented_records = dict(records_by_file)
        neighbors: Neighbors = {}
        if index is None:
            return augmented_records, neighbors
        checksum = index.compute_checksum()
        for file, records in records_by_file.items():
            if file.task != index.task.name:
                continue
            is_training = file.split == "train"
            digest = f"{checksum}/{index.compute_query_digest(records, training=is_training)}"
            if digest not in self._neighbors:
                if len(records) > MAX_EXACT_RECORDS:
                    log_info(f"retrieving examples for the {len(records):,} records of {file.key}")
                self._neighbors[digest] = index.find_examples(records, training=is_training)
            neighbors[digest] = self._neighbors[digest]
            augmented_records[file] = index.attach_examples(records, neighbors[digest])
        return augmented_records, neighbors
