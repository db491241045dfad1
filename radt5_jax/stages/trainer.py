"""Trains and scores one stage of a run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import jax

from radt5_jax.artifacts.formats import PLAN_FILE, RESULT_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.schema import DecodeConfig, PredictConfig, StageConfig, TrainConfig
from radt5_jax.console import log_info
from radt5_jax.data.features import AnyTokenizer, TokenizedCorpus
from radt5_jax.data.leakage import RecordsByFile
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.loading import open_stage
from radt5_jax.inference.predictor import ModelPredictor, Predictor, make_model_predictor
from radt5_jax.inference.seq2seq import T5Predictor
from radt5_jax.inference.source import ModelSource
from radt5_jax.inference.stage_params import prepare_training_params, restore_stage_params
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig
from radt5_jax.models.lora import merge_factors
from radt5_jax.models.params import Params
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages.candidates import sample_candidates, select_minimum_risk_files
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.distillation.distiller import Distiller
from radt5_jax.stages.distillation.student import get_stage_corpus
from radt5_jax.stages.evaluator import StageEvaluator
from radt5_jax.stages.fitting import make_loop_config
from radt5_jax.stages.generated_records import delete_journals
from radt5_jax.stages.memory_settings import get_memory_budget, select_memory_settings
from radt5_jax.stages.startup.vocabulary import make_row_warmup
from radt5_jax.storage import write_json
from radt5_jax.tasks import Task
from radt5_jax.training.loop import run_train_loop
from radt5_jax.training.optimizer import count_warmup_steps
from radt5_jax.training.preemption import PreemptionHandler
from radt5_jax.training.trackers import TrackerConfig

_PLATFORMS_WITH_IDLE_CORES = ("gpu", "tpu")


def make_stage_objective(
    config: ModelConfig, partitioner: Partitioner, context: ForwardContext, stage: StageConfig, dataset: StageDataset
) -> ModelObjective:
    """Returns the objective that `stage` trains with on `dataset`. The dry run lowers the same one."""
    risk_weight = 0.0 if dataset.reference_lengths is None else stage.risk.weight
    return replace(ModelObjective.from_config(config, partitioner, context, stage.train, risk_weight), lora=stage.lora)


@dataclass(frozen=True)
class StageTrainer:
    """Runs the stages of `run`. A stage without `init` starts from `base_model`."""

    run: Run
    base_model: ModelSource
    tokenizer: AnyTokenizer
    corpus: TokenizedCorpus
    unlabelled_findings: RecordsByFile
    context: ForwardContext  # For evaluation.
    training_context: ForwardContext
    cost_model: CostModel
    partitioner: Partitioner
    evaluator: StageEvaluator
    preemption: PreemptionHandler
    profile_steps: range | None

    def run_stage(self, stage_name: str) -> None:
        """Trains the stage's remaining steps, then scores its selected checkpoint and writes `result.json`."""
        self.preemption.raise_if_preempted()
        corpus = get_stage_corpus(self.run.recipe, stage_name, self.corpus)
        replace(self, corpus=corpus, evaluator=self.evaluator.replace_corpus(corpus))._train_and_score(stage_name)

    def _train_and_score(self, stage_name: str) -> None:
        stage = self.run.recipe.stages[stage_name]
        if stage.is_training_stage:
            result = self.run.read(stage_name, RESULT_FILE)
            step = result["step"] if result else self._train_stage(stage_name)
            params = restore_stage_params(self.run, stage_name, step, self.partitioner)
            log_info(f"{stage_name}: scoring step {step}")
        else:
            step = None
            params = self._load_initial_params(stage_name)
            log_info(f"{stage_name}: scoring")
        self.evaluator.write_result(stage_name, step, self._make_predictor(params, stage.decode))

    def _train_stage(self, stage_name: str) -> int:
        """Runs the training loop, and returns the step of the selected checkpoint."""
        stage = self.run.recipe.stages[stage_name]
        dataset = self._build_dataset(stage_name)
        self._report_plan(stage_name, dataset)

        def make_objective(train: TrainConfig) -> ModelObjective:
            adjusted_stage = stage.model_copy(update={"train": train})
            return make_stage_objective(
                self.base_model.config, self.partitioner, self.training_context, adjusted_stage, dataset
            )

        max_bytes = get_memory_budget(self.partitioner.first_device)
        train = select_memory_settings(make_objective, dataset, stage.train, max_bytes)
        if train != stage.train:
            log_info(
                f"{stage_name}: using train.accumulate={train.accumulate} train.remat={str(train.remat).lower()}, "
                f"since the step would need more than {max_bytes / 2**30:.1f} GiB per device"
            )

        def evaluate_dev(step: int, params: Params) -> dict[str, Any]:
            predictor = self._make_predictor(merge_factors(dict(params), stage.lora), stage.decode)
            return self.evaluator.evaluate_dev(stage_name, step, predictor)

        compile_executor = ThreadPoolExecutor(max_workers=1)

        def load_initial_params() -> Params:
            params = self._load_initial_params(stage_name)
            for job in self._list_decoder_compile_jobs(stage_name, params):
                compile_executor.submit(job)  # If one fails, the evaluation compiles it again and raises.
            return params

        def load_training_params() -> Params:
            return prepare_training_params(self.run, stage_name, self.partitioner, load_initial_params)

        config = make_loop_config(
            self.run.path / stage_name,
            make_objective(train),
            dataset,
            train,
            load_training_params,
            make_row_warmup(self.run, stage_name, len(dataset.plan)),
        )
        has_dev_files = bool(self.evaluator.list_selection_files(stage_name))
        config = replace(config, trackers=TrackerConfig.from_recipe(self.run.recipe, stage_name))
        config = replace(config, evaluate_dev=evaluate_dev if has_dev_files else None, profile_steps=self.profile_steps)
        try:
            selected_step = run_train_loop(config, self.preemption)
        finally:
            compile_executor.shutdown(wait=False, cancel_futures=True)
        delete_journals(self.run.path / stage_name)
        return selected_step

    def _list_decoder_compile_jobs(self, stage_name: str, params: Params) -> list[Callable[[], None]]:
        """Returns the compilations of the dev evaluation that can overlap with training."""
        # Several hosts must compile in the same order.
        if self.partitioner.platform not in _PLATFORMS_WITH_IDLE_CORES or jax.process_count() > 1:
            return []
        stage = self.run.recipe.stages[stage_name]
        predictor = self._make_predictor(params, stage.decode)
        if not isinstance(predictor, T5Predictor):
            return []
        jobs = []
        for file in self.evaluator.list_selection_files(stage_name):
            sources = self.corpus[file].get_limited_sources(stage.truncate.source)
            jobs += predictor.list_compile_jobs(self.corpus[file].task, sources)
        return jobs

    def _build_dataset(self, stage_name: str) -> StageDataset:
        recipe = self.run.recipe
        stage = recipe.stages[stage_name]
        on_batch_end = self.preemption.raise_if_preempted
        corpus = self.corpus
        if stage.distilled_tasks:
            distiller = Distiller(self.run, stage_name, self.unlabelled_findings, self.partitioner, on_batch_end)
            corpus = distiller.build_training_corpus(corpus)

        def make_sampler(task: Task, decode: DecodeConfig) -> Predictor:
            source = replace(self._open_initial_model(stage_name), settings=PredictConfig(decode=decode))
            return Predictor(source, task, self.context, self.partitioner, None, on_batch_end)

        files = select_minimum_risk_files(recipe, stage, corpus)
        candidates = sample_candidates(self.run.path / stage_name, stage, recipe.seed, files, make_sampler)
        return StageDataset.from_recipe(recipe, stage, corpus, candidates, self.cost_model)

    def _report_plan(self, stage_name: str, dataset: StageDataset) -> None:
        """Logs the size of the batch plan, and writes `plan.json`."""
        train = self.run.recipe.stages[stage_name].train
        summary = dataset.summarize_plan()
        step_count = len(dataset.plan)
        truncation = f", {dataset.truncated_count} truncated" if dataset.truncated_count else ""
        log_info(
            f"{stage_name}: {summary['examples']} examples in {step_count} steps, "
            f"{summary['fill']:.0%} non-padding tokens{truncation}"
        )
        if count_warmup_steps(train, step_count) > step_count:
            log_info(
                f"warning: {stage_name} has {step_count} steps, fewer than train.warmup_steps={train.warmup_steps}; "
                "use train.warmup_fraction instead"
            )
        if multihost.is_primary_process():
            write_json(self.run.path / stage_name / PLAN_FILE, summary)

    def _open_initial_model(self, stage_name: str) -> ModelSource:
        parent_name = self.run.recipe.stages[stage_name].init
        return open_stage(self.run, parent_name) if parent_name else self.base_model

    def _load_initial_params(self, stage_name: str) -> Params:
        return self._open_initial_model(stage_name).load_params(self.partitioner)

    def _make_predictor(self, params: Params, decode: DecodeConfig) -> ModelPredictor:
        return make_model_predictor(
            self.base_model.config,
            self.context,
            self.partitioner,
            params,
            self.tokenizer,
            decode,
            self.preemption.raise_if_preempted,
        )
