"""Translation models. They run locally, so no report text leaves the machine."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from radt5_jax.config.runtime import Runtime
from radt5_jax.errors import UserError
from radt5_jax.tasks import Task

PIVOT_LANGUAGES = {"pt": "Portuguese", "fr": "French", "es": "Spanish", "de": "German"}
ENGLISH = "en"
MARIAN = "marian"

_T5_LANGUAGES = ("fr", "de")  # T5's vocabulary lacks letters of Portuguese and Spanish.
_MAX_OUTPUT_TOKENS = 256
_MARIAN_BATCH_SIZE = 32


@dataclass(frozen=True)
class Translator:
    """A model that translates between English and each of `languages`.

    `translate(sentences, source_language, target_language)` returns one string per sentence. The string is empty if
    decoding reaches the length limit without an EOS token.
    """

    name: str
    languages: tuple[str, ...]
    translate: Callable[[Sequence[str], str, str], list[str]]


def load_translator(model: str = MARIAN, platform: str | None = None) -> Translator:
    """Returns the translator for `model`: `marian`, `marian:DIR` for local opus-mt models, or a T5 model.

    Raises UserError if `platform` or the backend is unavailable. Marian weights are loaded on first use.
    """
    backend, _, model_directory = model.partition(":")
    if backend == MARIAN:
        return _load_marian_translator(model_directory or None, platform)
    return _load_t5_translator(model, platform)


def _load_t5_translator(model: str, platform: str | None) -> Translator:
    from radt5_jax.inference.predictor import Predictor

    overrides = [
        "decode={beams: 1, min_length: 0, no_repeat_ngram_size: 0, sample: false, candidates: 1}",  # Greedy decoding.
        f"decode.max_length={_MAX_OUTPUT_TOKENS}",
        "context.examples=0",
    ]
    task = Task("translate", "translate {source} to {target}: {text}", "translation")
    predictor = replace(Predictor.from_model(model, "summarize", overrides, Runtime(platform)), task=task)
    language_names = PIVOT_LANGUAGES | {ENGLISH: "English"}

    def translate_sentences(sentences: Sequence[str], source_language: str, target_language: str) -> list[str]:
        prompt_fields = {"source": language_names[source_language], "target": language_names[target_language]}
        outputs = predictor([{"id": "", **prompt_fields, "text": sentence} for sentence in sentences])
        return ["" if "hit_limit" in output else output["prediction"] for output in outputs]

    return Translator(model, _T5_LANGUAGES, translate_sentences)


def _load_marian_translator(model_directory: str | None, platform: str | None) -> Translator:
    device = _select_torch_device(platform)

    @functools.lru_cache(maxsize=2)  # Both directions of one language.
    def load_model(language_pair: str) -> tuple[Any, Any]:
        return _load_marian_model(model_directory, language_pair, device)

    def translate_sentences(sentences: Sequence[str], source_language: str, target_language: str) -> list[str]:
        # Portuguese uses the multilingual ROMANCE models, in which a prefix token selects the target language.
        tokenizer, model = load_model(f"{source_language}-{target_language}".replace("pt", "ROMANCE"))
        prefix = ">>pt<< " if target_language == "pt" else ""
        translations = []
        for start in range(0, len(sentences), _MARIAN_BATCH_SIZE):
            prompts = [prefix + sentence for sentence in sentences[start : start + _MARIAN_BATCH_SIZE]]
            batch = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
            max_length = min(_MAX_OUTPUT_TOKENS, 3 * batch.input_ids.shape[1])
            output_ids = model.generate(**batch, num_beams=1, max_length=max_length, forced_eos_token_id=None)
            texts = tokenizer.batch_decode(output_ids, skip_special_tokens=True)
            for text, token_ids in zip(texts, output_ids, strict=True):
                translations.append(text if tokenizer.eos_token_id in token_ids else "")
        return translations

    name = f"{MARIAN}:{model_directory}" if model_directory else MARIAN
    return Translator(name, tuple(PIVOT_LANGUAGES), translate_sentences)


def _select_torch_device(platform: str | None) -> str:
    try:
        import torch
    except ImportError:
        raise UserError("Marian requires the [torch] extra; install it, or pass --model google/flan-t5-base") from None
    if platform in (None, "gpu") and torch.cuda.is_available():
        return "cuda"
    if platform in (None, "cpu"):
        return "cpu"
    raise UserError(f"--platform={platform}: Marian runs on PyTorch, which has no such device")


def _load_marian_model(model_directory: str | None, language_pair: str, device: str) -> tuple[Any, Any]:
    """Returns the tokenizer and model of `language_pair`, from `model_directory` or from the Hugging Face Hub."""
    from transformers import MarianMTModel, MarianTokenizer

    if model_directory:
        name = str(Path(model_directory).expanduser().absolute() / f"opus-mt-{language_pair}")
    else:
        name = f"Helsinki-NLP/opus-mt-{language_pair}"
    try:
        return MarianTokenizer.from_pretrained(name), MarianMTModel.from_pretrained(name).to(device).eval()
    except Exception as error:  # transformers and huggingface_hub raise many unrelated exception types.
        raise UserError(f"the translation model {name} could not be loaded ({type(error).__name__})") from None
