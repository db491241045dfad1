"""The records and token IDs that every system in a comparison receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import norm

from radt5_jax.data.features import encode_sources, encode_targets
from radt5_jax.ragged import EOS, RaggedArray
from radt5_jax.tasks import TASKS, Record
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer
from radt5_prep.archives import open_archive
from radt5_prep.importers.entailment import read_healthver
from radt5_prep.importers.openi import read_openi
from radt5_prep.importers.similarity import read_mqp, read_stsb

LEARNING_RATE = 5e-4
_CORPORA = {
    "summarize": ("openi", read_openi),
    "nli": ("healthver", read_healthver),
    "sts": ("stsb", read_stsb),
    "paraphrase": ("mqp", read_mqp),
}
_CANDIDATE_SAMPLE_COUNT = 5000


@dataclass(frozen=True)
class TrainingWorkload:
    """A model and its tokenized training examples."""

    model: str
    sources: RaggedArray
    targets: RaggedArray
    step_count: int  # The steps in a round, sampled from an epoch.
    batch_size: int = 32
    platform: str = "cpu"
    classification_task: str | None = None  # Set only for BERT models.


def read_split(download_directory: Path, task: str, split: str) -> list[Record]:
    """Returns the records of `split` in the open corpus for `task`, read from `download_directory`."""
    corpus_name, read_corpus = _CORPORA[task]
    with open_archive(download_directory / corpus_name) as archive:
        return read_corpus(archive).splits[split]


def tokenize_training_splits(
    download_directory: Path, tokenizer: SentencePieceTokenizer | WordPieceTokenizer, tasks: Sequence[str]
) -> tuple[RaggedArray, RaggedArray]:
    """Returns the concatenated source and target token IDs of the training splits of `tasks`."""
    splits = [(TASKS[task], read_split(download_directory, task, "train")) for task in tasks]
    sources = RaggedArray.concatenate([encode_sources(tokenizer, task, records) for task, records in splits])
    targets = RaggedArray.concatenate([encode_targets(tokenizer, task, records) for task, records in splits])
    return sources, targets


def generate_random_tokens(lengths: np.ndarray, vocab_size: int = 32000) -> RaggedArray:
    """Returns a sequence for each of `lengths`, with random IDs below `vocab_size` and a final EOS."""
    rng = np.random.default_rng(0)
    return RaggedArray.from_iterable([*rng.integers(3, vocab_size, length - 1), EOS] for length in lengths)


def generate_long_report_tokens(example_count: int = 2400) -> tuple[RaggedArray, RaggedArray]:
    """Returns `example_count` random sources of 300 to 512 tokens, and targets of 50 to 200 tokens."""
    rng = np.random.default_rng(0)
    sources = generate_random_tokens(rng.integers(300, 513, example_count))
    targets = generate_random_tokens(rng.integers(50, 201, example_count))
    return sources, targets


def generate_openi_like_tokens(example_count: int) -> tuple[RaggedArray, RaggedArray]:
    """Returns `example_count` random sources and targets.

    Their lengths have the quantiles, and approximately the correlation, of the lengths in Open-i's training split.
    """
    covariance = [[1, 0.5], [0.5, 1]]
    probabilities = norm.cdf(np.random.default_rng(0).multivariate_normal([0, 0], covariance, example_count))
    quantile_levels = (0, 0.05, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995, 1)
    source_lengths = np.interp(probabilities[:, 0], quantile_levels, (4, 29, 45, 58, 77, 97, 126, 175, 288))
    target_lengths = np.interp(probabilities[:, 1], quantile_levels, (3, 5, 7, 9, 18, 35, 60, 102, 254))
    sources = generate_random_tokens(source_lengths.round().astype(int))
    targets = generate_random_tokens(target_lengths.round().astype(int))
    return sources, targets


def select_representative_batches(batch_sizes: np.ndarray, batch_count: int) -> np.ndarray:
    """Returns the indices of `batch_count` batches whose mean sizes are close to the means over all batches.

    `batch_sizes` has the shape [batch, size measure]. The result is the best of many random samples.
    """
    rng = np.random.default_rng(0)
    samples = np.array(
        [rng.choice(len(batch_sizes), batch_count, replace=False) for _ in range(_CANDIDATE_SAMPLE_COUNT)]
    )
    relative_errors = np.abs(batch_sizes[samples].mean(axis=1) / batch_sizes.mean(axis=0) - 1)
    return samples[relative_errors.max(axis=1).argmin()]
