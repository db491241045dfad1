"""BERT's tokenizer, for single texts and text pairs."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from radt5_jax.errors import UserError
from radt5_jax.ragged import TOKEN_TYPE_OFFSET, RaggedArray, compute_positions
from radt5_jax.tokenization.files import read_tokenizer_config, read_tokenizer_json, register_added_tokens

HeadLabels = Sequence[tuple[str, Sequence[str]]]  # The task name and the labels of each classification head.

_ENCODE_CHUNK_SIZE = 10_000
_SPECIAL_TOKENS = ("[UNK]", "[SEP]", "[CLS]", "[PAD]", "[MASK]")


class WordPieceTokenizer:
    """BERT's tokenizer. `serialized` is the content of a `tokenizer.json`.

    `max_length` is the model's position count. `heads` defines the label indices that serve as target tokens.
    """

    is_generative: ClassVar[Literal[False]] = False

    def __init__(self, serialized: str, max_length: int, heads: HeadLabels = ()) -> None:
        self.serialized = serialized
        self.max_length = max_length
        self.heads = heads
        self._backend = tokenizers.Tokenizer.from_str(serialized)
        self._backend.encode_special_tokens = True  # A literal "[SEP]" in a report is encoded as text.
        self._unk_id = self._backend.get_vocab()[self._backend.model.unk_token]

    @classmethod
    def from_directory(cls, directory: Path, max_length: int, heads: HeadLabels = ()) -> Self:
        """Loads `tokenizer.json` or `vocab.txt` from `directory`.

        Raises UserError if neither file exists, or if the tokenizer is not a WordPiece model.
        """
        if (directory / "tokenizer.json").exists():
            backend = read_tokenizer_json(directory / "tokenizer.json")
        elif (directory / "vocab.txt").exists():
            backend = cls.from_vocabulary(
                directory / "vocab.txt", max_length, lowercase=_is_uncased(directory)
            )._backend
        else:
            raise UserError(f"{directory} has no tokenizer: expected tokenizer.json or vocab.txt")
        if not isinstance(backend.model, tokenizers.models.WordPiece):
            raise UserError(f"{directory}: expected a WordPiece tokenizer, got {type(backend.model).__name__}")
        return cls(register_added_tokens(backend, directory, _SPECIAL_TOKENS).to_str(), max_length, heads)

    @classmethod
    def from_vocabulary(cls, path: Path, max_length: int, *, lowercase: bool, heads: HeadLabels = ()) -> Self:
        """Builds BERT's standard tokenizer from the `vocab.txt` at `path`.

        Raises UserError if the vocabulary lacks [UNK], [SEP] or [CLS].
        """
        backend = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(path), unk_token="[UNK]"))
        vocabulary = backend.get_vocab()
        for token in ("[UNK]", "[SEP]", "[CLS]"):
            if token not in vocabulary:
                raise UserError(f"{path}: expected a BERT vocabulary, but the token {token} is missing")
        backend.add_special_tokens([token for token in _SPECIAL_TOKENS if token in vocabulary])
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.post_processor = processors.BertProcessing(
            ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
        )
        backend.decoder = decoders.WordPiece()
        return cls(backend.to_str(), max_length, heads)

    @property
    def vocabulary_size(self) -> int:
        return self._backend.get_vocab_size()

    def encode(self, texts: Iterable[str | tuple[str, str]]) -> RaggedArray:
        """Returns the token ids of each text or pair. TOKEN_TYPE_OFFSET is added to those of a pair's second text."""
        chunks = [RaggedArray.from_iterable([])]
        for text_chunk in itertools.batched(texts, _ENCODE_CHUNK_SIZE):
            encodings = self._backend.encode_batch_fast(list(text_chunk))
            rows = (np.array(encoding.ids) + TOKEN_TYPE_OFFSET * np.array(encoding.type_ids) for encoding in encodings)
            chunks.append(RaggedArray.from_iterable(rows))
        return RaggedArray.concatenate(chunks)

    def truncate_tokens(self, tokens: RaggedArray, max_length: int) -> RaggedArray:
        """Returns `tokens` with each row truncated to `max_length`, by the `longest_first` strategy of transformers."""
        # A row is `[CLS] first [SEP]` or `[CLS] first [SEP] second [SEP]`. These arrays have one entry per row.
        row_indices = np.repeat(np.arange(len(tokens)), tokens.lengths)
        second_type_counts = np.bincount(row_indices, tokens.values >= TOKEN_TYPE_OFFSET, len(tokens)).astype(int)
        is_pair = second_type_counts > 0
        first_lengths = tokens.lengths - second_type_counts - 2
        second_lengths = second_type_counts - is_pair
        capacities = np.maximum(max_length - 2 - is_pair, 0)
        first_quotas = np.where(first_lengths > second_lengths, capacities - capacities // 2, capacities // 2)
        new_first_lengths = np.minimum(first_lengths, np.maximum(first_quotas, capacities - second_lengths))
        new_second_lengths = np.minimum(second_lengths, capacities - new_first_lengths)

        # These have one entry per token. Each text's mask includes the special token before it.
        positions = compute_positions(tokens.lengths)
        positions_after_separator = positions - (first_lengths + 1)[row_indices]
        first_mask = positions <= new_first_lengths[row_indices]
        second_mask = (positions_after_separator >= 0) & (positions_after_separator <= new_second_lengths[row_indices])
        is_last = positions == tokens.lengths[row_indices] - 1
        mask = first_mask | second_mask | is_last
        return RaggedArray.from_lengths(tokens.values[mask], np.bincount(row_indices[mask], minlength=len(tokens)))

    def find_rows_with_unk(self, tokens: RaggedArray) -> np.ndarray:
        """Returns the indices of the rows of `tokens` that contain the unknown token, in either text."""
        return np.union1d(tokens.find_rows_with(self._unk_id), tokens.find_rows_with(self._unk_id + TOKEN_TYPE_OFFSET))

    def count_unknown_characters(self, texts: Iterable[str]) -> Counter[str]:
        """Returns the occurrence count in `texts` of each character that encodes to the unknown token."""
        character_counts = Counter(character for text in texts for character in text)
        return Counter(
            {
                character: count
                for character, count in character_counts.items()
                if self._unk_id in self._backend.encode(character).ids
            }
        )

    def save(self, directory: Path) -> None:
        """Writes to `directory` the files that transformers loads."""
        vocabulary = self._backend.get_vocab(with_added_tokens=False)
        tokenizer_config: dict[str, Any] = {"model_max_length": self.max_length, "split_special_tokens": True}
        normalizer = self._backend.normalizer
        has_bert_pre_tokenizer = isinstance(self._backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        if isinstance(normalizer, normalizers.BertNormalizer) and has_bert_pre_tokenizer:
            # BertTokenizer rebuilds the normalizer from these settings, so they must match it.
            tokenizer_config |= {
                "tokenizer_class": "BertTokenizer",
                "do_lower_case": normalizer.lowercase,
                "strip_accents": normalizer.strip_accents,
                "tokenize_chinese_chars": normalizer.handle_chinese_chars,
            }
        else:
            tokenizer_config |= {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
                **{f"{token[1:-1].lower()}_token": token for token in _SPECIAL_TOKENS if token in vocabulary},
            }
        sorted_tokens = sorted(vocabulary, key=vocabulary.__getitem__)
        (directory / "vocab.txt").write_text("\n".join(sorted_tokens) + "\n", encoding="utf-8")
        (directory / "tokenizer.json").write_text(self.serialized, encoding="utf-8")
        (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2))


def _is_uncased(directory: Path) -> bool:
    """Returns the checkpoint's `do_lower_case`, or else whether its vocabulary has no capitalized word.

    transformers defaults to True, which would lowercase the input of a cased model.
    """
    if (do_lower_case := read_tokenizer_config(directory).get("do_lower_case")) is not None:
        return do_lower_case
    tokens = (directory / "vocab.txt").read_text(encoding="utf-8").split()
    return not any(token.isascii() and token.istitle() and not token.startswith("[") for token in tokens)
