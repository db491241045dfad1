"""Gives a T5 an adapted tokenizer, with an embedding and a head that are computed from its own."""

from dataclasses import replace
from typing import cast

import jax
import numpy as np

from radt5_jax.artifacts.formats import TOKENIZER_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.source import ModelSource
from radt5_jax.models.families import create_abstract_params
from radt5_jax.models.params import Params
from radt5_jax.ragged import PAD
from radt5_jax.tokenization.adaptation import VOCABULARY_MULTIPLE, VOCABULARY_TABLES, UnigramVocabulary
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

_FIRST_PIECE_WEIGHT = 0.35  # An extra weight, since the base model predicts the first piece where the word belongs.
_MIN_PIECE_WEIGHT = 1e-6  # Some tokenizers give a piece the score 0.


def replace_vocabulary(source: ModelSource, tokenizer: SentencePieceTokenizer) -> ModelSource:
    """Returns the T5 `source` with `tokenizer`, which was derived from its own.

    The params depend only on `source` and `tokenizer`, so a run can compute them again without its data.
    """
    padding_count = -tokenizer.vocabulary_size % VOCABULARY_MULTIPLE
    config = replace(source.config, vocab_size=tokenizer.vocabulary_size + padding_count)

    def load_params(partitioner: Partitioner) -> Params:
        base_vocabulary = UnigramVocabulary(cast(SentencePieceTokenizer, source.load_tokenizer()))
        token_ids = UnigramVocabulary(tokenizer).token_ids
        tokens = sorted(token_ids, key=token_ids.__getitem__)
        tokens += [tokens[PAD]] * padding_count  # A row of zeros could have the highest logit.
        params = source.load_params(partitioner)
        abstract_params = create_abstract_params(config, partitioner)
        for name in VOCABULARY_TABLES:
            if name in params:
                table = _build_table(multihost.fetch_global_array(params[name]), base_vocabulary, tokens)
                params[name] = jax.device_put(table, abstract_params[name].sharding)
        return params

    return replace(source, config=config, load_params=load_params, load_tokenizer=lambda: tokenizer)


def apply_run_vocabulary(source: ModelSource, run: Run) -> ModelSource:
    """Returns `source`, the model that `run` started from, with the run's vocabulary if that is adapted."""
    if not run.recipe.vocabulary.adapt:
        return source
    return replace_vocabulary(source, SentencePieceTokenizer((run.path / TOKENIZER_FILE).read_text(encoding="utf-8")))


def _build_table(base_table: np.ndarray, base_vocabulary: UnigramVocabulary, tokens: list[str]) -> np.ndarray:
    """Returns a row for each of `tokens`: its row in `base_table`, or a weighted mean of its pieces' rows.

    A piece's weight is its negative log probability, so that pieces such as `▁` and `s` do not make words alike.
    """
    rows = []
    for token in tokens:
        if token in base_vocabulary.token_ids:
            rows.append(base_table[base_vocabulary.token_ids[token]])
        else:
            pieces = base_vocabulary.split_word(token)
            weights = np.array([-base_vocabulary.scores[piece] for piece in pieces]) + _MIN_PIECE_WEIGHT
            weights *= (1 - _FIRST_PIECE_WEIGHT) / weights.sum()
            weights[0] += _FIRST_PIECE_WEIGHT
            rows.append(weights @ base_table[[base_vocabulary.token_ids[piece] for piece in pieces]])
    return np.array(rows, base_table.dtype)
