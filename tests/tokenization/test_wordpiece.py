"""Tests of BERT's tokenizer."""

import itertools

import numpy as np
import pytest
import tokenizers
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

from radt5_jax.errors import UserError
from radt5_jax.ragged import TOKEN_TYPE_OFFSET
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", "lung", "Lung", "clear", "edema", "."]


def build_tokenizer(directory, tokens=VOCABULARY, *, lowercase=True):
    path = directory / "vocab.txt"
    path.write_text("\n".join(tokens) + "\n")
    return WordPieceTokenizer.from_vocabulary(path, max_length=32, lowercase=lowercase)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return build_tokenizer(tmp_path_factory.mktemp("wordpiece"))


@pytest.mark.parametrize(
    ("lowercase", "expected"),
    [(True, "[CLS] lung ##s edema . [SEP]"), (False, "[CLS] Lung ##s [UNK] . [SEP]")],
)
def test_from_vocabulary_applies_bert_normalization(tmp_path, lowercase, expected):
    token_ids = build_tokenizer(tmp_path, lowercase=lowercase).encode(["Lungs édema."])[0]
    assert [VOCABULARY[token_id] for token_id in token_ids] == expected.split()


@pytest.mark.parametrize("missing_token", ["[UNK]", "[CLS]", "[SEP]"])
def test_vocabulary_without_a_required_token_is_rejected(tmp_path, missing_token):
    with pytest.raises(UserError, match="expected a BERT vocabulary") as error_info:
        build_tokenizer(tmp_path, [token for token in VOCABULARY if token != missing_token])
    assert missing_token in str(error_info.value)


@pytest.mark.parametrize("max_length", [5, 6, 9, 10, 20])
def test_truncation_matches_the_longest_first_strategy(tokenizer, max_length):
    words = ["lung", "clear", "edema", "."] * 2
    texts = [" ".join(words[:word_count]) for word_count in range(1, len(words) + 1)]
    inputs = [*texts, *itertools.product(texts, repeat=2)]
    reference_tokenizer = tokenizers.Tokenizer.from_str(tokenizer.serialized)
    reference_tokenizer.enable_truncation(max_length, strategy="longest_first")
    truncated = tokenizer.truncate_tokens(tokenizer.encode(inputs), max_length)
    for row_index, expected in enumerate(reference_tokenizer.encode_batch(inputs)):
        type_ids, token_ids = np.divmod(truncated[row_index], TOKEN_TYPE_OFFSET)
        assert token_ids.tolist() == expected.ids
        assert type_ids.tolist() == expected.type_ids


@pytest.mark.parametrize("normalizer", [normalizers.BertNormalizer(), normalizers.Lowercase()])
def test_added_tokens_and_normalizer_survive_an_export(tiny_bert, normalizer, tmp_path):
    backend = Tokenizer.from_file(str(tiny_bert / "tokenizer.json"))
    backend.normalizer = normalizer
    backend.add_special_tokens(["[NAME]"])
    backend.add_tokens(["pleural effusion"])
    backend.save(str(tmp_path / "tokenizer.json"))
    text = "[NAME] has nó Pleural Effusion"
    tokenizer = WordPieceTokenizer.from_directory(tmp_path, 96)
    assert tokenizer.encode([text])[0].tolist() == backend.encode(text).ids
    tokenizer.save(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)(text).input_ids == backend.encode(text).ids
