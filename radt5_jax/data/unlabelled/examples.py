"""The tokens of an unlabelled file, and the span corruption examples that a stage makes of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from radt5_jax.batching.span_corruption import compute_max_chunk_length, corrupt_spans, split_into_chunks
from radt5_jax.config.schema import TruncateConfig
from radt5_jax.data.audit import CorpusAudit
from radt5_jax.data.unlabelled.token_store import TokenStore


@dataclass(frozen=True)
class DenoisingExamples:
    """Ranges of the tokens in `store`, each of which is one example."""

    store: TokenStore
    starts: np.ndarray
    token_counts: np.ndarray
    sentinel_ids: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def corrupt_example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the source and the target of the example at `index`, with spans drawn from `rng`."""
        tokens = self.store.read(int(self.starts[index]), int(self.token_counts[index]))
        return corrupt_spans(tokens, self.sentinel_ids, rng)


@dataclass(frozen=True)
class UnlabelledTokens:
    """The records of a file that may be trained on. `store` holds their tokens consecutively, each ending in EOS."""

    store: TokenStore
    lengths: np.ndarray  # Of each record, with EOS.
    sentinel_ids: np.ndarray
    fingerprint: dict[str, Any]
    audit: CorpusAudit  # Of this file alone.

    def make_examples(self, truncate: TruncateConfig) -> DenoisingExamples:
        """Returns an example for each record, or several for one that is too long: `truncate` drops no token."""
        max_length = compute_max_chunk_length(len(self.sentinel_ids), truncate.source, truncate.target)
        starts, token_counts = split_into_chunks(np.cumsum(self.lengths) - self.lengths, self.lengths - 1, max_length)
        return DenoisingExamples(self.store, starts, token_counts, self.sentinel_ids)
