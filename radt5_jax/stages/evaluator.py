"""Evaluates a stage's parameters: on dev files during training, and on dev and test files at the end."""

import hashlib
import json
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

from radt5_jax.artifacts.formats import RESULT_FILE
from radt5_jax.artifacts.runs import Run, get_predictions_path
from radt5_jax.config.schema import Recipe, StageConfig
from radt5_jax.data.directory import DataFile, compute_inputs_digest
from radt5_jax.data.features import TokenizedCorpus
from radt5_jax.distributed import multihost
from radt5_jax.evaluation.metrics import compute_primary_metrics
from radt5_jax.evaluation.scores import EvaluationContext, compute_scores, make_evaluation_context
from radt5_jax.inference.predictor import ModelPredictor
from radt5_jax.storage import write_json, write_records
from radt5_jax.tasks import Record


def select_evaluation_files(recipe: Recipe, stage: StageConfig, corpus: TokenizedCorpus) -> list[DataFile]:
    """Returns the dev and test files on which `stage` is scored when it ends.

    Unless `stage.evaluate` is set, they cover every task of `recipe`, which exposes forgetting.
    """
    tasks = recipe.used_tasks if stage.evaluate is None else (*stage.mixed_tasks, *stage.evaluate)
    return [file for file in corpus if file.split != "train" and file.task in tasks]


class _DevEvaluation(NamedTuple):
    stage_name: str
    step: int
    score: float
    predictions: dict[DataFile, list[Record]]


class StageEvaluator:
    """Predicts and scores the files of `corpus` for the stages of `run`. Test files only if `scores_test`."""

    def __init__(self, run: Run, corpus: TokenizedCorpus, *, scores_test: bool = True) -> None:
        self._scores_test = scores_test
        self._run = run
        self._corpus = corpus
        self._evaluation_contexts: dict[DataFile, EvaluationContext] = {}
        # The evaluation of the checkpoint that `train.keep` would select, whose predictions `write_result` reuses.
        self._selected_evaluation: _DevEvaluation | None = None

    def replace_corpus(self, corpus: TokenizedCorpus) -> "StageEvaluator":
        """Returns an evaluator of `corpus`, which has the same records with other prompts."""
        evaluator = StageEvaluator(self._run, corpus, scores_test=self._scores_test)
        evaluator._evaluation_contexts = self._evaluation_contexts
        return evaluator

    def list_selection_files(self, stage_name: str) -> list[DataFile]:
        """Returns the dev files whose score selects the stage's checkpoint."""
        selection_keys = self._run.list_selection_keys(stage_name)
        return [file for file in self._corpus if file.key in selection_keys]

    def evaluate_dev(self, stage_name: str, step: int, predictor: ModelPredictor) -> dict[str, Any]:
        """Returns each dev file's metrics as `scores`, and the mean over tasks of their first metric as `score`."""
        stage = self._run.recipe.stages[stage_name]
        predictions = {}
        metrics_by_file = {}
        scores_by_task = defaultdict(list)
        for file in self.list_selection_files(stage_name):
            task = self._corpus[file].task
            predictions[file] = self._predict_file(stage, file, predictor)
            metrics = compute_primary_metrics(task, predictions[file], self._corpus[file].records)
            metrics_by_file[file.key] = metrics
            scores_by_task[file.task].append(metrics[task.metrics[0]])
        score = fmean(fmean(task_scores) for task_scores in scores_by_task.values())

        selected = self._selected_evaluation
        if not selected or selected.stage_name != stage_name or score >= selected.score or stage.train.keep == "last":
            self._selected_evaluation = _DevEvaluation(stage_name, step, score, predictions)
        return {"score": score, "scores": metrics_by_file}

    def has_current_result(self, stage_name: str) -> bool:
        """Returns whether the stage has finished, and its evaluation files and settings have not changed since."""
        result = self._run.read(stage_name, RESULT_FILE)
        file_lists = (self._list_files(stage_name, with_test=with_test) for with_test in (self._scores_test, True))
        return result is not None and result["scored"] in map(self._compute_files_digest, file_lists)

    def write_result(self, stage_name: str, step: int | None, predictor: ModelPredictor) -> None:
        """Writes the predictions for each evaluation file, and then `result.json`, which marks the stage as finished.

        `step` is the checkpoint that `predictor` holds, or None for a stage that does not train.
        """
        stage = self._run.recipe.stages[stage_name]
        stage_directory = self._run.path / stage_name
        selected = self._selected_evaluation
        cached_predictions = {}
        if selected and selected.stage_name == stage_name and selected.step == step:
            cached_predictions = selected.predictions

        with multihost.synchronize_processes():
            scores = self._read_current_dev_scores(stage_name)
        files = self._list_files(stage_name, with_test=self._scores_test)
        input_digests = {}
        for file in files:
            input_digests[file.key] = compute_inputs_digest(self._corpus[file].task, self._corpus[file].records)
            if file.key in scores:
                continue
            predictions = cached_predictions.get(file) or self._predict_file(stage, file, predictor)
            with multihost.synchronize_processes():
                if multihost.is_primary_process():
                    write_records(get_predictions_path(stage_directory, file.key), predictions)
                    scores[file.key] = compute_scores(self._get_evaluation_context(file), predictions)
        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                files_digest = self._compute_files_digest(files)
                scores = {file.key: scores[file.key] for file in files}
                result = {"step": step, "scored": files_digest, "inputs": input_digests, "scores": scores}
                write_json(stage_directory / RESULT_FILE, result)

    def _list_files(self, stage_name: str, *, with_test: bool) -> list[DataFile]:
        recipe = self._run.recipe
        files = select_evaluation_files(recipe, recipe.stages[stage_name], self._corpus)
        return [file for file in files if with_test or file.split == "dev"]

    def _read_current_dev_scores(self, stage_name: str) -> dict[str, Any]:
        """Returns the stage's stored scores if they are current and lack only the test files, and otherwise {}."""
        result = self._run.read(stage_name, RESULT_FILE)
        dev_digest = self._compute_files_digest(self._list_files(stage_name, with_test=False))
        return result["scores"] if result and result["scored"] == dev_digest else {}

    def _compute_files_digest(self, files: list[DataFile]) -> str:
        fingerprints = {file.key: self._run.manifest["data"][file.key] for file in files}
        return hashlib.sha256(json.dumps(fingerprints, sort_keys=True).encode()).hexdigest()

    def _predict_file(self, stage: StageConfig, file: DataFile, predictor: ModelPredictor) -> list[Record]:
        tokenized_file = self._corpus[file]
        sources = tokenized_file.get_limited_sources(stage.truncate.source)
        return predictor(tokenized_file.task, sources, tokenized_file.records)

    def _get_evaluation_context(self, file: DataFile) -> EvaluationContext:
        if file not in self._evaluation_contexts:
            train_files = [key for key in self._corpus if key.task == file.task and key.split == "train"]
            train_records = [record for train_file in train_files for record in self._corpus[train_file].records]
            tokenized_file = self._corpus[file]
            self._evaluation_contexts[file] = make_evaluation_context(
                tokenized_file.task, tokenized_file.records, train=train_records
            )
        return self._evaluation_contexts[file]
