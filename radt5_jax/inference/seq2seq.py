"""T5 prediction for tokenized inputs, by label scoring or by generation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from scipy.special import softmax

from radt5_jax.clinical.facts import summary_flags
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.console import track_progress
from radt5_jax.data.words import get_input_text
from radt5_jax.decoding.compilation import list_compile_jobs
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.generation import GeneratedSequence, generate_sequences
from radt5_jax.decoding.label_scoring import score_labels
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.errors import UserError
from radt5_jax.evaluation.clinical import is_impression_task
from radt5_jax.inference.classification import make_label_predictions
from radt5_jax.inference.reranking import Candidate, select_candidate
from radt5_jax.ragged import EOS, RaggedArray
from radt5_jax.tasks import RETRIEVED_FIELD, Record, Task
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

_MAX_GENERATED_LABEL_LENGTH = 20  # The thesis's token limit for an unconstrained label.


@dataclass(frozen=True)
class T5Predictor:
    """Predicts labels or text for tokenized inputs with a loaded T5."""

    model: DecodingModel
    tokenizer: SentencePieceTokenizer
    config: DecodeConfig
    on_batch_end: Callable[[], None]

    def __call__(self, task: Task, sources: RaggedArray, records: Sequence[Record]) -> list[Record]:
        """Returns a prediction for each of `records`, whose token ids are `sources`.

        Each has `id` and `prediction`, and `probabilities`, `hit_limit`, `confidence` and `flags` where they apply.
        """
        if self._scores_labels(task):
            return self._predict_labels(task, sources, records)
        decode_config = make_search_config(task, self.config, self.tokenizer).config
        candidates_by_record = self.generate_candidates(task, sources)
        return [
            make_text_prediction(task, record, candidates, decode_config)
            for record, candidates in zip(records, candidates_by_record, strict=True)
        ]

    def generate_candidates(self, task: Task, sources: RaggedArray) -> list[list[Candidate]]:
        """Returns the distinct generated texts for each of `sources`."""
        unique_sources, inverse_indices = sources.deduplicate()
        search_config = make_search_config(task, self.config, self.tokenizer)
        with track_progress(task.name, len(unique_sources), self.on_batch_end) as on_progress:
            sequences_by_source = generate_sequences(self.model, unique_sources, search_config, on_progress)
        candidates_by_source = [
            self._merge_duplicates(sequences, is_sampled=search_config.config.sample)
            for sequences in sequences_by_source
        ]
        return [candidates_by_source[index] for index in inverse_indices]

    def list_compile_jobs(self, task: Task, sources: RaggedArray) -> list[Callable[[], None]]:
        """Returns functions that compile what generating for `sources` needs. A scored task has none."""
        if self._scores_labels(task):
            return []
        unique_sources, _ = sources.deduplicate()
        search_config = make_search_config(task, self.config, self.tokenizer)
        return list_compile_jobs(self.model, unique_sources.lengths, search_config)

    def _scores_labels(self, task: Task) -> bool:
        return bool(task.labels) and self.config.labels != "generate"

    def _predict_labels(self, task: Task, sources: RaggedArray, records: Sequence[Record]) -> list[Record]:
        unique_sources, inverse_indices = sources.deduplicate()
        labels = encode_task_labels(task, self.tokenizer)
        with track_progress(task.name, len(unique_sources), self.on_batch_end) as on_progress:
            log_likelihoods = score_labels(self.model, unique_sources, labels, self.config.batch_size, on_progress)
        return make_label_predictions(task, records, log_likelihoods[inverse_indices], self.config)

    def _merge_duplicates(self, sequences: list[GeneratedSequence], *, is_sampled: bool) -> list[Candidate]:
        """Returns one candidate per distinct text, with the weights of its sequences summed.

        Beams are weighted by likelihood. Samples are weighted equally, because their frequency already reflects it.
        """
        weights = softmax([0.0 if is_sampled else sequence.log_probability for sequence in sequences]).tolist()
        texts = self.tokenizer.decode(sequence.tokens for sequence in sequences)
        candidates: dict[str, Candidate] = {}
        for text, weight, sequence in zip(texts, weights, sequences, strict=True):
            if text in candidates:
                candidates[text] = candidates[text]._replace(weight=candidates[text].weight + weight)
            else:
                token_probability = math.exp(sequence.log_probability / len(sequence.tokens))
                candidates[text] = Candidate(text, weight, token_probability, hit_limit=sequence.tokens[-1] != EOS)
        return list(candidates.values())


def make_search_config(task: Task, config: DecodeConfig, tokenizer: SentencePieceTokenizer) -> SearchConfig:
    """Returns the search for `task`. A label task ignores the length, repetition and reranking keys of `config`."""
    label_config = DecodeConfig(beams=config.beams, batch_size=config.batch_size)
    if task.slots:
        allowed_tokens = _list_allowed_tokens(task, tokenizer)
        slot_config = label_config.model_copy(update={"beams": 1, "max_length": len(allowed_tokens) + 1})
        return SearchConfig(slot_config, allowed_tokens)
    if task.labels:
        max_label_length = max(map(len, encode_task_labels(task, tokenizer)))
        max_length = max(_MAX_GENERATED_LABEL_LENGTH, max_label_length + 1)
        return SearchConfig(label_config.model_copy(update={"max_length": max_length}))
    return SearchConfig(config)


def _list_allowed_tokens(task: Task, tokenizer: SentencePieceTokenizer) -> tuple[tuple[int, ...], ...]:
    """Returns the token ids allowed at each output position: each slot's name, then its states, and last EOS."""
    allowed_tokens = []
    for name, states in task.slots:
        for words in ([name], states):
            encoded = tokenizer.encode(words)
            if (encoded.lengths != 2).any():  # Each word must encode as one token and EOS.
                raise UserError(f"{task.name} requires T5's vocabulary, in which each slot word is one token")
            allowed_tokens.append(tuple(encoded.values[::2].tolist()))
    return (*allowed_tokens, (EOS,))


def make_text_prediction(task: Task, record: Record, candidates: Sequence[Candidate], config: DecodeConfig) -> Record:
    """Returns the prediction for `record`: the best of `candidates`, with quality fields if `config.quality` is set."""
    findings = get_input_text(task, record) if is_impression_task(task) else None
    examples = record[RETRIEVED_FIELD] if task.examples else ()
    selected, confidence = select_candidate(candidates, findings, examples, config)
    prediction = {"id": record["id"], "prediction": selected.text}
    if selected.hit_limit:
        prediction["hit_limit"] = True
    if config.quality:
        prediction["confidence"] = round(confidence, 4)
        if findings is not None:
            prediction["flags"] = [asdict(flag) for flag in summary_flags(selected.text, findings)]
    return prediction


def encode_task_labels(task: Task, tokenizer: SentencePieceTokenizer) -> tuple[tuple[int, ...], ...]:
    """Returns the token ids of each label of `task`. Raises UserError if two labels have the same ids."""
    encoded = tokenizer.encode(task.labels)
    labels = tuple(tuple(encoded[index].tolist()) for index in range(len(encoded)))
    if len(set(labels)) < len(labels):
        raise UserError(f"two labels of {task.name} encode to the same token ids; write them in Latin letters")
    return labels
