"""The candidates of minimum-risk training, which are sampled once from a stage's initial parameters."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from etils import epath

from radt5_jax.artifacts.runs import get_predictions_path
from radt5_jax.clinical.applicability import find_record_exclusions
from radt5_jax.clinical.rules import RULES
from radt5_jax.config.schema import MAX_TARGET_TOKENS, DecodeConfig, Recipe, StageConfig
from radt5_jax.console import log_info
from radt5_jax.data.directory import DataFile
from radt5_jax.data.features import TokenizedCorpus, TokenizedFile
from radt5_jax.data.loading import select_training_files
from radt5_jax.evaluation.clinical import compute_observation_f1, detect_observations
from radt5_jax.inference.predictor import Predictor
from radt5_jax.inference.seq2seq import T5Predictor
from radt5_jax.objectives.minimum_risk import REFERENCE_COST
from radt5_jax.ragged import RaggedArray
from radt5_jax.stages.generated_records import generate_records, read_trained_records
from radt5_jax.tasks import Record, Task

CandidateTexts = Mapping[DataFile, Sequence[Sequence[str]]]  # The distinct candidates of each record of each file.

_STORED_NAME = "rivals"  # The suffix of a candidates file's name, and the JSON key in each of its lines.


def select_minimum_risk_files(recipe: Recipe, stage: StageConfig, corpus: TokenizedCorpus) -> list[TokenizedFile]:
    """Returns the training files of `stage` that have free-text targets, or none if `stage.risk.weight` is 0."""
    if not stage.risk.weight:
        return []
    files = [corpus[file] for file in select_training_files(recipe, stage, list(corpus))]
    return [file for file in files if not (file.task.labels or file.task.slots or file.task.is_unlabelled)]


def sample_candidates(
    stage_directory: epath.Path,
    stage: StageConfig,
    seed: int,
    files: Sequence[TokenizedFile],
    make_predictor: Callable[[Task, DecodeConfig], Predictor],
) -> CandidateTexts:
    """Returns up to `stage.risk.candidates` sampled texts for each record of `files`, and stores them for a resume."""
    config = DecodeConfig(sample=True, candidates=stage.risk.candidates, seed=seed, max_length=stage.decode.max_length)
    candidate_texts = {}
    for tokenized_file in files:
        file_key = tokenized_file.file.key
        path = get_predictions_path(stage_directory, f"{file_key}.{_STORED_NAME}")
        records = read_trained_records(path)
        if not records:
            log_info(f"{stage_directory.name}: sampling {config.candidates} candidates for each record of {file_key}")
            sources = tokenized_file.get_limited_sources(stage.truncate.source)
            records = _sample_file(path, sources, make_predictor(tokenized_file.task, config))
        candidate_texts[tokenized_file.file] = [record[_STORED_NAME] for record in records]
    return candidate_texts


def _sample_file(path: epath.Path, sources: RaggedArray, predictor: Predictor) -> list[Record]:
    sampler = predictor.model_predictor
    assert isinstance(sampler, T5Predictor)  # Only T5 has free-text tasks.

    def sample_chunk(chunk_sources: list[np.ndarray]) -> list[Record]:
        return [
            {_STORED_NAME: [candidate.text for candidate in candidates if not candidate.hit_limit]}
            for candidates in sampler.generate_candidates(predictor.task, RaggedArray.from_iterable(chunk_sources))
        ]

    rows = [sources[index] for index in range(len(sources))]
    return generate_records(path, rows, sample_chunk, predictor.compute_fingerprint())


def append_candidates(
    tokenized_file: TokenizedFile, references: RaggedArray, candidate_texts: Sequence[Sequence[str]], metric: str
) -> tuple[RaggedArray, np.ndarray]:
    """Returns each of `references` followed by its candidates' tokens, and a flat array with a cost per token.

    A candidate's cost is proportional to 1 - `metric`. Candidates past MAX_TARGET_TOKENS are dropped.
    """
    cost_scale = references.lengths.mean()  # Gives an example's risk the same weight as its summed token losses.
    exclusions = find_record_exclusions(tokenized_file.records)  # The labels apply only to chest reports.
    targets = []
    token_costs = []
    for index, (record, texts) in enumerate(zip(tokenized_file.records, candidate_texts, strict=True)):
        reference = references[index]
        candidates = tokenized_file.tokenizer.encode(texts)
        candidate_count = int((len(reference) + candidates.offsets[1:] <= MAX_TARGET_TOKENS).sum())
        if candidate_count > 1:
            record_metric = "rouge" if exclusions[index] else metric
            scores = _score_candidates(texts[:candidate_count], record[tokenized_file.task.target], record_metric)
        else:  # The risk compares candidates with each other, so a single one has no gradient.
            candidate_count = 0
            scores = np.zeros(0)
        targets.append(np.concatenate([reference, candidates.values[: candidates.offsets[candidate_count]]]))
        sequence_costs = [REFERENCE_COST, *cost_scale * (1 - scores)]
        sequence_lengths = [len(reference), *candidates.lengths[:candidate_count]]
        token_costs.append(np.repeat(sequence_costs, sequence_lengths))
    return RaggedArray.from_iterable(targets), np.concatenate(token_costs).astype(np.float32)


def _score_candidates(texts: Sequence[str], reference: str, metric: str) -> np.ndarray:
    if metric == "rouge":
        from radt5_jax.evaluation.rouge import compute_pairwise_rouge  # Its stemmer takes seconds to import.

        return compute_pairwise_rouge(texts, [reference])[:, 0]
    observations = detect_observations(RULES, [reference, *texts])
    return compute_observation_f1(observations[1:], observations[0])
