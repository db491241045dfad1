"""`ModelSource`: a model's config and settings, with its params and tokenizer loaded on demand."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from etils import epath

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.lora import LoraConfig
from radt5_jax.config.schema import PredictConfig, apply_overrides
from radt5_jax.data.directory import DataFile, prepare_corpus
from radt5_jax.data.features import AnyTokenizer, find_head_indices, get_head_indices
from radt5_jax.data.loading import build_retrieval_index, read_corpus
from radt5_jax.data.prompts import read_index_file
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.bert.weights import initialize_param
from radt5_jax.models.families import ModelConfig, ModelFamily, create_abstract_params, get_family
from radt5_jax.models.params import Params
from radt5_jax.tasks import Record, Task


class UnmergedModel(NamedTuple):
    """The settings of a LoRA stage, and a loader of its params with the factors not yet merged."""

    lora: LoraConfig
    load_params: Callable[[Partitioner], Params]


@dataclass(frozen=True)
class ModelSource:
    """A model that has been located, and whose params and tokenizer have not been read yet."""

    name: str  # Identifies the model in log lines and errors.
    config: ModelConfig
    load_params: Callable[[Partitioner], Params]
    load_tokenizer: Callable[[], AnyTokenizer]
    settings: PredictConfig = field(default_factory=PredictConfig)
    trained_on: tuple[str, ...] = ()  # Task names.
    base_model: str | None = None  # The hub model that it was initialized from.
    location: Run | epath.Path | None = None  # The run or directory that stores it.
    stage_name: str | None = None  # Its stage, if `location` is a run.
    unmerged: UnmergedModel | None = None  # Only for a stage that was trained with LoRA.

    @property
    def family(self) -> ModelFamily[Any]:
        """The architecture of the model."""
        return get_family(self.config)

    def apply_overrides(self, overrides: Sequence[str]) -> "ModelSource":
        """Returns a copy with the KEY=VALUE `overrides` applied to `settings`."""
        return replace(self, settings=apply_overrides(self.settings, overrides))

    def validate_task(self, task: Task) -> None:
        """Raises UserError if the model is a BERT without a trained head for `task`. T5 accepts every task."""
        if self.family.is_generative:
            return
        get_head_indices(cast(BertConfig, self.config).heads, task)  # Raises if the head is missing.
        if isinstance(self.location, Run) and task.name not in self.trained_on:
            raise UserError(f"{self.name} has not been trained on {task.name}")

    def load_retrieval_index(self) -> RetrievalIndex:
        """Returns the index of retrieved examples, from `settings.index`, the run's training data or the export.

        Raises UserError if the reports are unavailable, or have changed since the run was trained.
        """
        task = self.settings.all_tasks["summarize"]
        if not isinstance(self.location, Run):
            return read_index_file(task, self.settings.index, self.location, self.name)
        if self.settings.index:
            return read_index_file(task, self.settings.index, None, self.name)

        requirement = f"{self.name} retrieves examples from its training reports"
        remedy = "pass the file of those reports as index=FILE"
        run = self.location
        data_directory = run.manifest["data_dir"]
        try:
            records = read_corpus(run.recipe, data_directory, file_filter=lambda file: file.key in run.index_keys)
            index = rebuild_run_index(run, prepare_corpus(records, run.recipe.all_tasks, data_directory))
        except UserError as error:
            raise UserError(f"{requirement} ({error}); {remedy}") from None
        if not index or index.compute_checksum() != run.manifest["index"]:
            raise UserError(f"{requirement}, which have changed in {data_directory}; {remedy}")
        return index


def rebuild_run_index(run: Run, records_by_file: Mapping[DataFile, list[Record]]) -> RetrievalIndex | None:
    """Returns the retrieval index of `run` from its files in `records_by_file`. Raises UserError if it has none."""
    indexed_records = {file: records for file, records in records_by_file.items() if file.key in run.index_keys}
    index = build_retrieval_index(run.recipe, indexed_records)
    is_sampled = run.manifest.get("has_sampled_index", True)  # Release 0.1 did not store the key.
    return index.sample_records() if index and is_sampled else index


def attach_task_heads(source: ModelSource, tasks: Sequence[Task], seed: int) -> ModelSource:
    """Returns `source` with exactly one classification head for each of `tasks`. A T5 is returned unchanged.

    An existing head is reused, and a missing one is initialized from `seed`. Raises UserError if `source` is a BERT
    and one of `tasks` has no labels.
    """
    if source.family.is_generative:
        return source
    for task in tasks:
        if not task.labels:
            raise UserError(f"{source.name} is a BERT, which only predicts labels; {task.name} needs a T5")
    base_config = cast(BertConfig, source.config)
    config = replace(base_config, heads=tuple((task.name, task.labels) for task in tasks))

    def load_params(load_base_params: Callable[[Partitioner], Params], partitioner: Partitioner) -> Params:
        params = load_base_params(partitioner)
        abstract_params = create_abstract_params(config, partitioner)
        for param_kind in ("kernel", "bias"):
            existing_heads = [
                multihost.fetch_global_array(params.pop(f"heads/{head_index}/{param_kind}"))
                for head_index in range(len(base_config.heads))
            ]
            for head_index, task in enumerate(tasks):
                name = f"heads/{head_index}/{param_kind}"
                if label_indices := find_head_indices(base_config.heads, task):
                    values = np.concatenate(existing_heads, axis=-1)[..., label_indices]
                else:
                    values = initialize_param(name, abstract_params[name].shape, seed)
                params[name] = jax.device_put(values, abstract_params[name].sharding)
        return params

    @functools.cache
    def load_tokenizer() -> AnyTokenizer:
        return source.family.parse_tokenizer(source.load_tokenizer().serialized, config)

    unmerged = source.unmerged
    if unmerged:
        unmerged = UnmergedModel(unmerged.lora, functools.partial(load_params, unmerged.load_params))
    return replace(
        source,
        config=config,
        load_params=functools.partial(load_params, source.load_params),
        load_tokenizer=load_tokenizer,
        unmerged=unmerged,
    )
