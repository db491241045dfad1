"""`radt5-prep backtranslate`. The Marian backend is tested on a tiny model, not on the published weights."""

import io
import json
import shutil

import pytest
import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel, MarianTokenizer
from typer.testing import CliRunner

from radt5_jax import UserError
from radt5_jax.pipeline.auditing import audit_directory
from radt5_jax.storage import write_records
from radt5_prep.backtranslation import backtranslate
from radt5_prep.backtranslation.backtranslate import backtranslate_directory
from radt5_prep.backtranslation.selection import classify_round_trip
from radt5_prep.backtranslation.translators import Translator, load_translator
from radt5_prep.cli import app
from tests.support import tiny

ROUND_TRIPS = {
    "The lungs are clear.": {"fr": "The lungs look clear.", "de": "Both of the lungs appear clear."},
    "There is no pneumothorax.": {"fr": "There is a pneumothorax.", "de": "There is no pneumothorax"},
    "A 5 mm left nodule.": {"fr": "A 5 mm right nodule.", "de": "Ein Knoten links."},
}
REPORTS = [
    {"id": "a", "patient": "p1", "findings": "The lungs are clear. There is no pneumothorax.", "impression": "Normal."},
    {"id": "b", "patient": "p2", "findings": "A 5 mm left nodule. There is no pneumothorax.", "impression": "Nodule."},
]


class FakeModel:
    """Returns the round trips in `ROUND_TRIPS`, and raises KeyboardInterrupt after `interrupt_after` sentences."""

    def __init__(self, interrupt_after=None):
        self.requests = []  # "<language> <sentence>", which also serves as the pivot text.
        self.interrupt_after = interrupt_after
        self.translator = Translator("fake", ("fr", "de"), self.translate)

    def translate(self, sentences, source_language, target_language):
        if target_language == "en":
            originals = [pivot.removeprefix(f"{source_language} ") for pivot in sentences]
            return [ROUND_TRIPS[original][source_language] for original in originals]
        if len(self.requests) == self.interrupt_after:
            raise KeyboardInterrupt
        pivots = [f"{target_language} {sentence}" for sentence in sentences]
        self.requests += pivots
        return pivots


@pytest.fixture
def data_directory(tmp_path):
    write_records(tmp_path / "data/summarize/train.jsonl", REPORTS)
    write_records(tmp_path / "data/summarize/dev.jsonl", [{"findings": "Held out.", "impression": "Unseen."}])
    return tmp_path / "data"


def test_most_edited_accepted_round_trip_is_selected_and_outcomes_are_counted(data_directory, tiny_t5):
    model = FakeModel()
    output = "\n".join(backtranslate_directory(data_directory, model.translator))
    assert tiny.read_jsonl(data_directory / "summarize/train.backtranslated.jsonl") == [
        REPORTS[0]
        | {"id": "a-backtranslated", "source_id": "a", "translator": "fake"}
        | {"findings": "Both of the lungs appear clear. There is no pneumothorax."}
    ]
    assert len(model.requests) == len(set(model.requests)) == 6
    for expected_text in (
        "2 (33.3%) accepted",
        "1 (16.7%) unchanged",
        "rejected: negation",
        "rejected: side",
        "rejected: garbled",
    ):
        assert expected_text in output
    assert not (data_directory / backtranslate.CACHE_DIRECTORY).exists()
    audit_directory(data_directory, model=str(tiny_t5)).validate_no_leaks()


def test_resumed_run_skips_cached_sentences(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(backtranslate, "_SENTENCE_CHUNK_SIZE", 2)
    reference_directory = shutil.copytree(data_directory, tmp_path / "reference")
    backtranslate_directory(reference_directory, FakeModel().translator)
    interrupted_model = FakeModel(interrupt_after=5)
    with pytest.raises(KeyboardInterrupt):
        backtranslate_directory(data_directory, interrupted_model.translator)
    resumed_model = FakeModel()
    backtranslate_directory(data_directory, resumed_model.translator)
    assert len(resumed_model.requests) == 1
    assert resumed_model.requests[0] not in interrupted_model.requests
    output_path = "summarize/train.backtranslated.jsonl"
    assert (data_directory / output_path).read_text() == (reference_directory / output_path).read_text()


def test_both_inputs_of_a_pair_are_paraphrased_and_label_is_unchanged(tmp_path):
    pair = {"premise": "The lungs are clear.", "hypothesis": "The lungs are clear.", "label": "entailment"}
    write_records(tmp_path / "nli/train.derived.jsonl", [pair | {"source_id": "report"}])
    backtranslate_directory(tmp_path, FakeModel().translator, languages=["FR"])
    (record,) = tiny.read_jsonl(tmp_path / "nli/train.backtranslated.derived.jsonl")
    assert (record["premise"], record["hypothesis"]) == ("The lungs look clear.",) * 2
    assert (record["label"], record["source_id"]) == ("entailment", "report")


@pytest.mark.parametrize(
    ("paraphrase", "expected"),
    [
        ("", "garbled"),
        ("Possible 5 mm nodule at the XXXX " + "and so on " * 9, "garbled"),
        ("A 5 mm nodule at the XXXX.", "uncertainty"),
        ("Possible 6 mm nodule at the XXXX.", "number"),
        ("Possible 5 cm nodule at the XXXX.", "unit"),
        ("Possible 5 mm nodule at the.", "placeholder"),
        ("There may be a 5 mm nodule at the XXXX.", "accepted"),
    ],
)
def test_round_trip_classification(paraphrase, expected):
    assert classify_round_trip("Possible 5 mm nodule at the XXXX.", paraphrase) == expected


@pytest.mark.parametrize(
    ("paraphrase", "expected"),
    [
        ("There is a small hilar nodule and mild scarring at the apex.", "accepted"),
        ("A small hilar nodule and slight scarring at the apex.", "accepted"),
        ("Small hilaire nodule with mild scarring at the apex.", "non-word"),
        ("Small hilar nodule with mild scarring at the apexe.", "non-word"),
        ("Hilar nodule with mild scarring at the apex.", "size"),
        ("Large hilar nodule with mild scarring at the apex.", "size"),
        ("Mild hilar nodule with small scarring at the apex.", "size"),
    ],
)
def test_new_non_word_or_changed_size_word_is_rejected(paraphrase, expected):
    assert classify_round_trip("Small hilar nodule with mild scarring at the apex.", paraphrase) == expected


def test_invalid_language_task_or_model_raises_user_error(data_directory, tiny_t5):
    with pytest.raises(UserError, match="does not support --language 'pt'; expected one of fr, de"):
        backtranslate_directory(data_directory, load_translator(str(tiny_t5)), languages=["pt"])
    with pytest.raises(UserError, match="no train file for nli"):
        backtranslate_directory(data_directory, FakeModel().translator, tasks=["summarize", "nli"])
    with pytest.raises(UserError, match="opus-mt-en-ROMANCE could not be loaded"):
        backtranslate_directory(data_directory, load_translator(f"marian:{data_directory}"))


def create_marian_tokenizer(directory):
    """Trains a tokenizer on `ROUND_TRIPS`, and writes its files to `directory`."""
    model_proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(ROUND_TRIPS),
        model_writer=model_proto,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    model_path = directory / "spm"
    model_path.write_bytes(model_proto.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_proto.getvalue())
    tokens = ["</s>", "<unk>", ">>pt<<", *map(processor.id_to_piece, range(3, len(processor))), "<pad>"]
    vocabulary_path = directory / "vocab.json"
    vocabulary_path.write_text(json.dumps({token: token_id for token_id, token in enumerate(tokens)}))
    return MarianTokenizer(str(model_path), str(model_path), str(vocabulary_path))


def train_marian_model(tokenizer):
    """Returns a tiny model that emits EOS, after an output whose length differs for each sentence and prefix."""
    config = MarianConfig(
        vocab_size=tokenizer.vocab_size,
        d_model=32,
        init_std=0.2,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    model = MarianMTModel(config).eval()
    prompts = [prefix + sentence for prefix in ("", ">>pt<< ") for sentence in ROUND_TRIPS]
    targets = ["x" * length for length in range(1, len(prompts) + 1)]
    batch = tokenizer(prompts, text_target=targets, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(100):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    """Returns a directory with the same tiny model under every opus-mt name, with its tokenizer and model."""
    model_directory = tmp_path_factory.mktemp("marian")
    tokenizer = create_marian_tokenizer(model_directory)
    model = train_marian_model(tokenizer)
    for language in ("ROMANCE", "fr", "es", "de"):
        for language_pair in (f"en-{language}", f"{language}-en"):
            model.save_pretrained(model_directory / f"opus-mt-{language_pair}")
            tokenizer.save_pretrained(model_directory / f"opus-mt-{language_pair}")
    return model_directory, tokenizer, model


def test_batched_marian_matches_transformers_and_prefixes_portuguese(marian):
    model_directory, tokenizer, model = marian
    translator = load_translator(f"marian:{model_directory}")
    for language, prefix in (("pt", ">>pt<< "), ("de", "")):
        expected = []
        for sentence in ROUND_TRIPS:
            inputs = tokenizer(prefix + sentence, return_tensors="pt")
            (token_ids,) = model.generate(**inputs, max_length=40, forced_eos_token_id=None)
            has_eos = token_ids[-1] == tokenizer.eos_token_id
            expected.append(tokenizer.decode(token_ids, skip_special_tokens=True) if has_eos else "")
        assert len(set(expected)) > 1
        assert translator.translate(list(ROUND_TRIPS), "en", language) == expected


def test_command_rejects_output_of_random_models(data_directory, marian, tiny_t5):
    model_directory, _, _ = marian
    for model, round_trip_count in ((f"marian:{model_directory}", 12), (str(tiny_t5), 6)):
        result = CliRunner().invoke(
            app, ["backtranslate", str(data_directory), "--model", model], catch_exceptions=False
        )
        assert f"{round_trip_count} (100.0%) rejected: garbled" in result.stdout
    assert not any(data_directory.glob("*/train.backtranslated*"))
