"""Builds the corpus of a student: prompts without retrieved examples, and the teacher's outputs as targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from radt5_jax.config.schema import MAX_TARGET_TOKENS, Recipe, StageConfig
from radt5_jax.data.directory import DataFile
from radt5_jax.data.features import TokenizedCorpus, TokenizedFile, encode_sources, encode_targets
from radt5_jax.data.leakage import RecordsByFile
from radt5_jax.data.loading import select_training_files
from radt5_jax.data.records import make_target_parser
from radt5_jax.ragged import RaggedArray
from radt5_jax.tables.cells import CellError
from radt5_jax.tasks import Record


@dataclass(frozen=True)
class TeacherOutputs:
    """The teacher's prediction for each record of the train files, and for the unlabelled findings."""

    labelled: Mapping[DataFile, Sequence[Record]]
    unlabelled: Sequence[Record]  # Each also has its findings and background.

    @classmethod
    def from_references(cls, files: Sequence[TokenizedFile], unlabelled_records: Sequence[Record]) -> Self:
        """Returns outputs that copy the references of `files`, to plan a stage without running its teacher."""
        labelled = {file.file: [{"prediction": record[file.task.target]} for record in file.records] for file in files}
        impressions = [output for file in labelled if file.task == "summarize" for output in labelled[file]]
        unlabelled = [record | impressions[index % len(impressions)] for index, record in enumerate(unlabelled_records)]
        return cls(labelled, unlabelled)


def get_stage_corpus(recipe: Recipe, stage_name: str, corpus: TokenizedCorpus) -> TokenizedCorpus:
    """Returns `corpus` with the prompts of the stage, which have no retrieved examples if it is a student."""
    stage_corpus = dict(corpus)
    for key, file in corpus.items():
        if file.task.examples and recipe.is_student(stage_name):
            task = replace(file.task, examples=0)
            stage_corpus[key] = replace(file, task=task, sources=encode_sources(file.tokenizer, task, file.records))
    return stage_corpus


def select_distilled_files(recipe: Recipe, stage: StageConfig, corpus: TokenizedCorpus) -> list[TokenizedFile]:
    """Returns the training files of `stage` whose records its teacher predicts."""
    files = select_training_files(recipe, stage, list(corpus))
    return [corpus[file] for file in files if file.task in stage.distilled_tasks]


def list_unlabelled_records(stage: StageConfig, unlabelled: RecordsByFile) -> list[Record]:
    """Returns the records of `unlabelled` that the teacher of `stage` predicts."""
    return [record for records in unlabelled.values() for record in records] if stage.uses_unlabelled_findings else []


def estimate_training_corpus(
    recipe: Recipe, stage_name: str, corpus: TokenizedCorpus, unlabelled: RecordsByFile
) -> TokenizedCorpus:
    """Returns the corpus that the stage would train on if its teacher, if it has one, wrote the references."""
    stage = recipe.stages[stage_name]
    corpus = get_stage_corpus(recipe, stage_name, corpus)
    files = select_distilled_files(recipe, stage, corpus)
    outputs = TeacherOutputs.from_references(files, list_unlabelled_records(stage, unlabelled))
    return add_teacher_outputs(stage, corpus, outputs)[0]


def add_teacher_outputs(
    stage: StageConfig, corpus: TokenizedCorpus, outputs: TeacherOutputs
) -> tuple[TokenizedCorpus, int]:
    """Returns `corpus` with a record for each usable one of `outputs`, and the number of those records.

    The unlabelled findings join the first `summarize` file. Without `stage.distill.references`, an output replaces
    the reference of its record.
    """
    training_corpus = dict(corpus)
    first_summarize_file = next((key for key in outputs.labelled if key.task == "summarize"), None)
    output_count = 0
    for key, labelled_outputs in outputs.labelled.items():
        file = corpus[key]
        pairs = list(zip(file.records, labelled_outputs, strict=True))
        if key == first_summarize_file:
            pairs += [(output, output) for output in outputs.unlabelled]
        distilled_file, pair_indices = _encode_outputs(file, pairs, stage)
        reference_indices = np.arange(len(file.records))
        if not stage.distill.references:
            reference_indices = np.setdiff1d(reference_indices, pair_indices)
        training_corpus[key] = replace(
            file,
            records=[file.records[index] for index in reference_indices] + distilled_file.records,
            sources=RaggedArray.concatenate([file.sources.take(reference_indices), distilled_file.sources]),
            targets=RaggedArray.concatenate([file.targets.take(reference_indices), distilled_file.targets]),
        )
        output_count += len(pair_indices)
    return training_corpus, output_count


def _encode_outputs(
    file: TokenizedFile, pairs: Sequence[tuple[Record, Record]], stage: StageConfig
) -> tuple[TokenizedFile, np.ndarray]:
    """Returns each record of `pairs` with its output as the target, in the form of `file`, and their indices.

    It omits an output that is missing, unfinished or no valid target, and an example past the student's limits.
    """
    task = file.task
    parse_target = make_target_parser(task)
    records_by_index = {}
    for index, (record, output) in enumerate(pairs):
        try:
            if not output.get("hit_limit"):
                records_by_index[index] = record | {task.target: parse_target(output["prediction"])}
        except CellError:
            continue
    records = task.prepare_records(list(records_by_index.values()))
    sources = encode_sources(file.tokenizer, task, records)
    targets = encode_targets(file.tokenizer, task, records)
    has_valid_source = bool(stage.truncate.source) | (sources.lengths <= file.tokenizer.max_length)
    has_valid_target = bool(stage.truncate.target) | (targets.lengths <= MAX_TARGET_TOKENS)
    indices = np.flatnonzero(has_valid_source & has_valid_target)
    encoded_file = replace(
        file,
        records=[records[index] for index in indices],
        sources=sources.take(indices),
        targets=targets.take(indices),
    )
    return encoded_file, np.array(list(records_by_index), int)[indices]
