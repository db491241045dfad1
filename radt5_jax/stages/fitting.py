"""Connects an objective and a dataset to the training loop."""

import math
import tempfile
from collections.abc import Callable
from typing import Protocol

from etils import epath

from radt5_jax.artifacts.formats import CHECKPOINTS_DIRECTORY
from radt5_jax.config.schema import TrainConfig
from radt5_jax.models.params import Params
from radt5_jax.stages.dataset import FlopCounter, StageDataset
from radt5_jax.training.checkpoints import CheckpointStore
from radt5_jax.training.loop import TrainLoopConfig, run_train_loop
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.preemption import PreemptionHandler
from radt5_jax.training.row_warmup import RowWarmup
from radt5_jax.training.step import Objective, TrainStep

_MIN_DEFAULT_EVAL_EVERY = 50


class ConfiguredObjective(Objective, Protocol):
    """An objective whose model config can count FLOPs."""

    @property
    def config(self) -> FlopCounter: ...


def make_loop_config(
    stage_directory: epath.Path,
    objective: ConfiguredObjective,
    dataset: StageDataset,
    train: TrainConfig,
    load_initial_params: Callable[[], Params],
    row_warmup: RowWarmup | None = None,
) -> TrainLoopConfig:
    """Returns the loop config that trains `objective` on `dataset`, without dev evaluation or profiling."""
    partitioner = objective.partitioner
    steps_per_epoch = math.ceil(len(dataset.plan) / dataset.plan.epochs)
    return TrainLoopConfig(
        stage_directory=stage_directory,
        train=train,
        train_step=TrainStep(objective, OptimizerConfig.from_config(train, row_warmup)),
        step_count=len(dataset.plan),
        eval_every=train.eval_every or max(_MIN_DEFAULT_EVAL_EVERY, steps_per_epoch),
        loss_divisor=dataset.plan.loss_divisor,
        abstract_batches=dataset.make_abstract_batches(partitioner, train.accumulate),
        make_batch=lambda step_index: dataset.make_batch(step_index, objective.config, partitioner, train.accumulate),
        load_initial_params=load_initial_params,
    )


def fit_params(
    name: str, objective: ConfiguredObjective, dataset: StageDataset, train: TrainConfig, params: Params
) -> Params:
    """Trains `params` in a temporary directory and returns their final values. `name` prefixes the log lines."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        stage_directory = epath.Path(temporary_directory) / name
        config = make_loop_config(stage_directory, objective, dataset, train, lambda: params)
        step = run_train_loop(config, PreemptionHandler())
        checkpoints = CheckpointStore(stage_directory / CHECKPOINTS_DIRECTORY)
        _, frozen_params = config.train_step.split_params(params)
        return frozen_params | checkpoints.restore_params(step, config.train_step.make_abstract_state().params)
