"""Token ids and decoded text against transformers 4 and 5, for checkpoints' tokenizers and for their exports."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from transformers import AutoTokenizer, T5Tokenizer

from radt5_jax.models.hub import download_snapshot
from radt5_jax.ragged import UNK
from radt5_jax.tokenization.adaptation import UnigramVocabulary
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from tests.support import tokenize_in_transformers

pytestmark = pytest.mark.slow

TOKENIZER_NAMES = ["published", "flan", "uncased", "added_tokens", "sentencepiece", "exported", "adapted"]
FRAGMENTS = ["No", "pneumothorax", ". ", " ", "  ", "\n", "É", "\u0301", "12", "[NAME]", "<DATE>", "<extra_id_0>"]
FRAGMENTS += ["pleural effusion", "Pleural", "effusion", "<5", "≤", "µ", "½", "</s>", "<pad>", "▁"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8).map("".join)


def write_uncased_tokenizer(source, directory):
    """Writes the pipeline of transformers' script for pretraining T5, over the lowercase pieces of `source`."""
    tokenizer_json = json.loads((source / "tokenizer.json").read_text())
    tokenizer_json["model"]["vocab"] = [item for item in tokenizer_json["model"]["vocab"] if item[0] == item[0].lower()]
    tokenizer_json["added_tokens"] = tokenizer_json["added_tokens"][:3]
    del tokenizer_json["model"]["vocab"][-100:]  # The sentinels.
    backend = Tokenizer.from_str(json.dumps(tokenizer_json))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Nmt(), normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " "), normalizers.Lowercase()]
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.Punctuation()]
    )
    directory.mkdir()
    backend.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "T5Tokenizer", "extra_ids": 0}))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """The directory of each of TOKENIZER_NAMES."""
    root = tmp_path_factory.mktemp("tokenizers")
    directories = {name: root / name for name in TOKENIZER_NAMES}
    for name, model in [("published", "google-t5/t5-small"), ("flan", "google/flan-t5-small")]:
        directories[name] = download_snapshot(model, ["*.json", "spiece.model"])
    write_uncased_tokenizer(directories["published"], directories["uncased"])

    extended = AutoTokenizer.from_pretrained(directories["published"])
    extended.add_tokens(["[NAME]"], special_tokens=True)
    extended.add_tokens(["pleural effusion", "<DATE>"])
    extended.save_pretrained(directories["added_tokens"])

    directories["sentencepiece"].mkdir()
    for file_name in ("spiece.model", "tokenizer_config.json"):
        shutil.copy(directories["published"] / file_name, directories["sentencepiece"])
    (directories["sentencepiece"] / "added_tokens.json").write_text(json.dumps({"[NAME]": 32100}))

    directories["exported"].mkdir()
    SentencePieceTokenizer.from_directory(directories["added_tokens"]).save(directories["exported"])

    directories["adapted"].mkdir()
    vocabulary = UnigramVocabulary(SentencePieceTokenizer.from_directory(directories["added_tokens"]))
    adapted = vocabulary.build_tokenizer(vocabulary.find_terms("No pneumothorax (effusion). Pleural"), ())
    adapted.save(directories["adapted"])
    return directories


@pytest.fixture(scope="module")
def tokenizers(checkpoints):
    return {name: SentencePieceTokenizer.from_directory(directory) for name, directory in checkpoints.items()}


@pytest.fixture(scope="module")
def exports(tokenizers, tmp_path_factory):
    directories = {name: tmp_path_factory.mktemp(name) for name in tokenizers}
    for name, directory in directories.items():
        tokenizers[name].save(directory)
    return directories


@pytest.fixture(scope="module")
def run_transformers_4():
    """`tokenize_in_transformers.encode_and_decode`, in a subprocess that imports transformers 4."""
    package_directory = Path(sys.prefix, "transformers4")
    if not package_directory.exists():
        pytest.skip("transformers 4 is not installed; run `make install`")
    env = os.environ | {"HF_HUB_OFFLINE": "1", "USE_TORCH": "0", "USE_FLAX": "0", "PYTHONPATH": str(package_directory)}
    command = [sys.executable, "-P", tokenize_in_transformers.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True) as process:

        def encode_and_decode(directory, text):
            print(json.dumps([str(directory), text]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield encode_and_decode


@pytest.mark.parametrize("name", TOKENIZER_NAMES)
@given(text=TEXTS)
@example(text="No pneumothorax. Stable ")
@example(text="Dr. [NAME] saw a pleural effusion on <DATE> and <extra_id_0> 12")
def test_ids_equal_those_of_the_checkpoint(checkpoints, tokenizers, run_transformers_4, name, text):
    """The reference is transformers 4, which keeps the normalizer and pre-tokenizer, unless 5 wrote the files."""
    is_version_5 = name in ("added_tokens", "sentencepiece")
    run_transformers = tokenize_in_transformers.encode_and_decode if is_version_5 else run_transformers_4

    def encode(text):
        return run_transformers(checkpoints[name], text)[0]

    if tokenizers[name].encode([text])[0].tolist() != encode(text):
        # Only characters that the checkpoint lacks are spelled. They include the `<` of a literal `</s>`.
        known_text = "".join(character for character in text if UNK not in encode(character))
        assert UNK in encode(text) or "</s>" in text or "<pad>" in text
        assert tokenizers[name].encode([known_text])[0].tolist() == encode(known_text)


@pytest.mark.parametrize("name", TOKENIZER_NAMES)
@given(text=TEXTS)
def test_export_encodes_and_decodes_any_text_alike(exports, tokenizers, run_transformers_4, name, text):
    token_ids = tokenizers[name].encode([text])[0].tolist()
    expected = [token_ids, *tokenizers[name].decode([token_ids])]
    assert tokenize_in_transformers.encode_and_decode(exports[name], text) == expected
    assert run_transformers_4(exports[name], text) == expected


@given(text=TEXTS)
def test_reloaded_export_gives_the_same_ids_and_text(tokenizers, text):
    original, reloaded = tokenizers["added_tokens"], tokenizers["exported"]
    token_ids = original.encode([text])[0].tolist()
    assert reloaded.encode([text])[0].tolist() == token_ids
    assert reloaded.decode([token_ids]) == original.decode([token_ids])


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("uncased", "No pneumothorax. Stable É <5 µm", "no pneumothorax. stable é less than 5 microm"),
        ("added_tokens", "Dr. [NAME] saw a pleural effusion on <DATE> too", None),
        ("added_tokens", "No pleural effusion. Seen by [NAME], ([NAME]) <DATE>.", None),
        ("sentencepiece", "[NAME] and [NAME] [NAME]", None),
        ("published", "The <extra_id_0> is clear", None),
        ("flan", "The <extra_id_0> is <extra_id_1>.", None),
    ],
)
def test_decoding_restores_the_text(tokenizers, name, text, expected):
    assert tokenizers[name].decode([tokenizers[name].encode([text])[0]]) == [expected or text]


@pytest.mark.parametrize("name", ["published", "adapted"])
def test_exported_sentencepiece_model_gives_the_same_ids(exports, tokenizers, name):
    processor = sentencepiece.SentencePieceProcessor(str(exports[name] / "spiece.model"), add_eos=True)
    text = "Nodule <5 mm, ±2 µm. No pneumothorax (effusion)."
    assert processor.encode(text) == tokenizers[name].encode([text])[0].tolist()


@given(text=TEXTS | st.text())
@example(text="Dr. [NAME] saw a pneumothorax <5 mm in Übersetzungen on <DATE> <extra_id_99>")
def test_adapted_tokenizer_loses_no_text(tokenizers, text):
    original, adapted = tokenizers["added_tokens"], tokenizers["adapted"]
    assert adapted.decode([adapted.encode([text])[0]]) == original.decode([original.encode([text])[0]])


def test_adapted_tokenizer_is_small_and_has_the_sentinels_of_t5_tokenizer(exports, tokenizers):
    adapted = tokenizers["adapted"]
    assert adapted.vocabulary_size == 33 * 128
    assert adapted.encode(["pneumothorax"]).lengths.tolist() == [2]
    text = "No pneumothorax <extra_id_0> <extra_id_99>"
    assert T5Tokenizer.from_pretrained(exports["adapted"])(text).input_ids == adapted.encode([text])[0].tolist()
