"""Tests of T5's tokenizer and its symbol replacements."""

import json
import shutil

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from radt5_jax import UserError
from radt5_jax.ragged import EOS, UNK
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer


@pytest.fixture(scope="module")
def tokenizer(tiny_t5):
    return SentencePieceTokenizer.from_directory(tiny_t5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nodule <5 mm", "nodule less than 5 mm"),
        ("≤3 cm, ≥2", "less than or equal to 3 cm, greater than or equal to 2"),
        ("4×5 ±1 μm", "4 x 5 plus or minus 1 microm"),
        ("~2 cm", "approximately 2 cm"),
        ("β wave", "beta wave"),
    ],
)
def test_out_of_vocabulary_symbol_is_replaced_with_words(tokenizer, text, expected):
    assert tokenizer.decode([tokenizer.encode([text])[0]]) == [expected]


def test_literal_eos_token_is_encoded_as_text(tokenizer):
    assert tokenizer.encode(["clear </s> lungs"])[0].tolist().count(EOS) == 1


def test_unknown_characters_are_counted(tokenizer):
    assert UNK in tokenizer.encode(["肺 <5"])[0]
    assert tokenizer.count_unknown_characters(["肺 <5 肺"]) == {"肺": 2}


@given(st.text("ab no.5≤±é \t\n\u00a0肺", max_size=30))
def test_cached_word_encoding_matches_whole_text_encoding(tokenizer, text):
    reference_tokenizer = tokenizers.Tokenizer.from_str(tokenizer.serialized)
    assert tokenizer.encode([text])[0].tolist() == reference_tokenizer.encode(text).ids


def write_with_added_tokens(tiny_t5, directory):
    backend = tokenizers.Tokenizer.from_file(str(tiny_t5 / "tokenizer.json"))
    backend.add_special_tokens(["[NAME]"])
    backend.add_tokens(["pleural effusion"])
    backend.save(str(directory / "tokenizer.json"))
    return [backend.token_to_id(token) for token in ("[NAME]", "pleural effusion")]


def test_special_and_multiword_added_tokens_are_single_tokens(tiny_t5, tmp_path):
    added_ids = write_with_added_tokens(tiny_t5, tmp_path)
    tokenizer = SentencePieceTokenizer.from_directory(tmp_path)
    assert tokenizer.encode(["[NAME] pleural effusion"])[0].tolist() == [*added_ids, EOS]
    text = "No pleural effusion for [NAME] today"
    assert tokenizer.decode([tokenizer.encode([text])[0]]) == [text]


def test_tokenizer_of_release_0_1_keeps_splitting_added_tokens_and_so_does_its_export(tokenizer, tiny_t5, tmp_path):
    write_with_added_tokens(tiny_t5, tmp_path)
    stored_json = json.loads((tmp_path / "tokenizer.json").read_text())
    [stored_json["normalizer"]] = json.loads(tokenizer.serialized)["normalizer"]["normalizers"]
    stored_tokenizer = SentencePieceTokenizer(json.dumps(stored_json))
    text = "[NAME] has a pleural effusion <5 mm"
    expected_ids = tokenizer.encode([text])[0].tolist()
    assert stored_tokenizer.encode([text])[0].tolist() == expected_ids
    stored_tokenizer.save(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)(text).input_ids == expected_ids
    assert SentencePieceTokenizer.from_directory(tmp_path).encode([text])[0].tolist() == expected_ids


@pytest.mark.parametrize("file_name", ["tokenizer.json", "spiece.model"])
def test_corrupt_file_is_rejected(tmp_path, file_name):
    (tmp_path / file_name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match=f"{file_name} is corrupt"):
        SentencePieceTokenizer.from_directory(tmp_path)


def test_added_token_with_an_unreachable_id_is_rejected(tiny_t5, tmp_path):
    shutil.copy(tiny_t5 / "tokenizer.json", tmp_path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"[NAME]": 9000}))
    with pytest.raises(UserError, match=r"'\[NAME\]' is recorded with the id 9000"):
        SentencePieceTokenizer.from_directory(tmp_path)
