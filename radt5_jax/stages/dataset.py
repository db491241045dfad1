"""A stage's training examples and batch plan, from which the batch of any step can be built."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import jax
import numpy as np

from radt5_jax.batching.collate import Batch, build_batch, pack_features
from radt5_jax.batching.cost_model import CPU_COST_MODEL, CostModel
from radt5_jax.batching.plan import BatchPlan, Bucket, make_batch_plan
from radt5_jax.batching.span_corruption import compute_corrupted_lengths
from radt5_jax.batching.summary import summarize_batch_plan
from radt5_jax.config.schema import MixtureConfig, Recipe, StageConfig, TrainConfig
from radt5_jax.data.features import TokenizedCorpus, TokenizedFile
from radt5_jax.data.loading import select_training_files
from radt5_jax.data.unlabelled.examples import DenoisingExamples
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.objectives.minimum_risk import REFERENCE_COST
from radt5_jax.ragged import RaggedArray
from radt5_jax.stages.candidates import CandidateTexts, append_candidates
from radt5_jax.training.metrics import BatchStatistics

HostBatch = dict[str, np.ndarray]
# Takes a batch and the example indices of each of its rows. Returns additional arrays that the loss needs.
ExtraFeaturesFn = Callable[[HostBatch, RaggedArray], HostBatch]

_DROPOUT_SEED_STREAM = 2  # The batch plan uses streams 0 and 1 of the same seed.
_CORRUPTION_SEED_STREAM = 3
_STEP_FLOPS_PER_FORWARD_FLOP = 3  # The backward pass costs twice the forward pass.


class FlopCounter(Protocol):
    """A model config that can count the floating-point operations of a forward pass."""

    def count_forward_flops(self, source_token_count: float, target_token_count: float, /) -> float: ...


@dataclass(frozen=True)
class StageDataset:
    """The tokenized examples of a stage, concatenated in the order of `task_sizes`, and their batch plan."""

    sources: RaggedArray  # The row of a denoising example is empty, also in `targets`.
    targets: RaggedArray
    source_lengths: np.ndarray
    target_lengths: np.ndarray
    task_sizes: dict[str, int]
    truncated_count: int
    plan: BatchPlan
    seed: int
    make_extra_features: ExtraFeaturesFn | None = None
    reference_lengths: np.ndarray | None = None  # Set only if candidates follow the references in `targets`.
    denoising: Mapping[int, DenoisingExamples] = field(default_factory=dict)  # By the index of a file's first example.

    @classmethod
    def from_tokens(
        cls,
        sources: RaggedArray,
        targets: RaggedArray,
        train: TrainConfig,
        seed: int,
        make_extra_features: ExtraFeaturesFn | None = None,
        cost_model: CostModel = CPU_COST_MODEL,
    ) -> Self:
        """Returns a single-task dataset of the token ids `sources` and `targets`, batched as `train` specifies."""
        return cls(
            sources=sources,
            targets=targets,
            source_lengths=sources.lengths,
            target_lengths=targets.lengths,
            task_sizes={"all": len(sources)},
            truncated_count=0,
            plan=make_batch_plan(
                sources.lengths, targets.lengths, [len(sources)], train, MixtureConfig(), seed, cost_model=cost_model
            ),
            seed=seed,
            make_extra_features=make_extra_features,
        )

    @classmethod
    def from_recipe(
        cls,
        recipe: Recipe,
        stage: StageConfig,
        corpus: TokenizedCorpus,
        candidates: CandidateTexts | None = None,
        cost_model: CostModel = CPU_COST_MODEL,
    ) -> Self:
        """Returns the dataset of `stage`. With `candidates`, batches hold those too, and a `costs` array."""
        files = [corpus[file] for file in select_training_files(recipe, stage, list(corpus))]
        sources_by_file: list[RaggedArray] = []
        references: list[RaggedArray] = []
        denoising = {}
        task_sizes = dict.fromkeys(stage.mixed_tasks, 0)
        truncated_count = 0
        for file in files:
            if file.unlabelled:
                examples = file.unlabelled.make_examples(stage.truncate)
                denoising[sum(task_sizes.values())] = examples
                sources = targets = RaggedArray.from_lengths(np.zeros(0, np.int32), np.zeros(len(examples), int))
            else:
                sources = file.get_limited_sources(stage.truncate.source)
                targets = file.get_limited_targets(stage.truncate.target)
                is_truncated = (sources.lengths < file.sources.lengths) | (targets.lengths < file.targets.lengths)
                truncated_count += int(is_truncated.sum())
            sources_by_file.append(sources)
            references.append(targets)
            task_sizes[file.task.name] += len(sources)

        sources = RaggedArray.concatenate(sources_by_file)
        if candidates:
            targets, costs = _build_minimum_risk_targets(files, references, candidates, stage.risk.metric)
        else:
            targets = RaggedArray.concatenate(references)
            costs = None
        source_lengths, target_lengths = sources.lengths.copy(), targets.lengths.copy()
        reference_lengths = np.concatenate([file_references.lengths for file_references in references])
        for first_index, examples in denoising.items():
            indices = slice(first_index, first_index + len(examples))
            source_lengths[indices], target_lengths[indices] = compute_corrupted_lengths(examples.token_counts)
            reference_lengths[indices] = target_lengths[indices]

        plan = make_batch_plan(
            source_lengths,
            target_lengths,
            list(task_sizes.values()),
            stage.train,
            stage.mixture,
            recipe.seed,
            replay_task_count=len(stage.replay),
            cost_model=cost_model,
        )
        dataset = cls(
            sources=sources,
            targets=targets,
            source_lengths=source_lengths,
            target_lengths=target_lengths,
            task_sizes=task_sizes,
            truncated_count=truncated_count,
            plan=plan,
            seed=recipe.seed,
            denoising=denoising,
        )
        if costs is None:
            return dataset
        loss_divisor = plan.loss_divisor * reference_lengths.sum() / target_lengths.sum()  # Excludes candidate tokens.
        return replace(
            dataset,
            plan=replace(plan, loss_divisor=loss_divisor),
            make_extra_features=functools.partial(_pack_costs, costs, target_lengths),
            reference_lengths=reference_lengths,
        )

    def make_batch(
        self, step_index: int, config: FlopCounter, partitioner: Partitioner, micro_batch_count: int
    ) -> tuple[Batch, BatchStatistics]:
        """Returns the sharded batch of the zero-based `step_index`, and its example, token and FLOP counts."""
        bucket, rows = self.plan.get_step(step_index)
        build_rows = functools.partial(self._build_rows, step_index, bucket, rows)
        batch = partitioner.make_global_batch(build_rows, bucket.rows_per_step, micro_batch_count)

        example_indices = rows.values
        source_token_count = int(self.source_lengths[example_indices].sum())
        target_token_count = int(self.target_lengths[example_indices].sum())
        reference_lengths = self.target_lengths if self.reference_lengths is None else self.reference_lengths
        statistics = BatchStatistics(
            example_count=len(example_indices),
            token_count=source_token_count + target_token_count,
            target_token_count=int(reference_lengths[example_indices].sum()),
            flops=_STEP_FLOPS_PER_FORWARD_FLOP * config.count_forward_flops(source_token_count, target_token_count),
        )
        return batch, statistics

    def make_abstract_batches(self, partitioner: Partitioner, micro_batch_count: int) -> list[Batch]:
        """Returns the shapes, dtypes and shardings of a batch from each bucket that has at least one step."""
        batches: list[Batch] = []
        for bucket_index in self.plan.list_used_buckets():
            bucket = self.plan.buckets[bucket_index]
            row_count = partitioner.count_micro_batch_rows(bucket.rows_per_step, micro_batch_count)
            batch = {}
            for name, row in self._build_rows(0, bucket, bucket.rows, np.arange(1)).items():
                shape = (micro_batch_count, row_count, *row.shape[1:])
                batch[name] = jax.ShapeDtypeStruct(shape, row.dtype, sharding=partitioner.batch_sharding)
            batches.append(batch)
        return batches

    def summarize_plan(self) -> dict[str, Any]:
        """Returns the content of `plan.json`."""
        return summarize_batch_plan(
            self.plan, self.source_lengths, self.target_lengths, self.task_sizes, self.truncated_count
        )

    def _build_rows(self, step_index: int, bucket: Bucket, rows: RaggedArray, row_indices: np.ndarray) -> HostBatch:
        """Returns the arrays of `rows` at the ascending `row_indices`. An index out of range gives a padding row."""
        seed_sequence = np.random.SeedSequence([self.seed, _DROPOUT_SEED_STREAM, step_index])
        dropout_keys = seed_sequence.generate_state(row_indices.max() + 1)[row_indices]
        selected_rows = rows.take(row_indices[row_indices < len(rows)])
        if self.denoising:
            sources, targets = self._gather_examples(step_index, selected_rows, row_indices)
            batch = build_batch(sources, targets, _renumber_examples(selected_rows), bucket.shape, len(row_indices))
        else:
            batch = build_batch(self.sources, self.targets, selected_rows, bucket.shape, len(row_indices))
        extra_features = self.make_extra_features(batch, selected_rows) if self.make_extra_features else {}
        return batch | extra_features | {"dropout_keys": dropout_keys}

    def _gather_examples(
        self, step_index: int, rows: RaggedArray, row_indices: np.ndarray
    ) -> tuple[RaggedArray, RaggedArray]:
        """Returns the sources and targets of `rows.values`. A row's spans depend only on the seed, step and row."""
        examples = []
        for position, row_index in enumerate(row_indices[: len(rows)]):
            rng = np.random.default_rng([self.seed, _CORRUPTION_SEED_STREAM, step_index, row_index])
            examples += [self._get_example(index, rng) for index in rows[position]]
        sources = RaggedArray.from_iterable(source for source, _ in examples)
        return sources, RaggedArray.from_iterable(target for _, target in examples)

    def _get_example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        for first_index, examples in self.denoising.items():
            if first_index <= index < first_index + len(examples):
                return examples.corrupt_example(index - first_index, rng)
        return self.sources[index], self.targets[index]


def _renumber_examples(rows: RaggedArray) -> RaggedArray:
    """Returns `rows` with indices into an array that holds only their examples, in order."""
    return RaggedArray(np.arange(len(rows.values)), rows.offsets)


def _build_minimum_risk_targets(
    files: Sequence[TokenizedFile], references: Sequence[RaggedArray], candidates: CandidateTexts, metric: str
) -> tuple[RaggedArray, RaggedArray]:
    """Returns the targets of all `files`, with candidates appended where a file has them, and each token's cost."""
    targets_by_file = []
    costs_by_file = []
    for file, file_references in zip(files, references, strict=True):
        if file.file in candidates:
            file_targets, file_costs = append_candidates(file, file_references, candidates[file.file], metric)
        else:
            file_targets = file_references
            file_costs = np.full(len(file_references.values), REFERENCE_COST, np.float32)
        targets_by_file.append(file_targets)
        costs_by_file.append(file_costs)
    targets = RaggedArray.concatenate(targets_by_file)
    return targets, RaggedArray(np.concatenate(costs_by_file), targets.offsets)


def _pack_costs(costs: RaggedArray, target_lengths: np.ndarray, batch: HostBatch, rows: RaggedArray) -> HostBatch:
    """A denoising example has an empty row in `costs`, and all its target tokens are references."""
    lengths = target_lengths[rows.values]
    values = np.full(lengths.sum(), REFERENCE_COST, np.float32)
    values[np.repeat(costs.lengths[rows.values] > 0, lengths)] = costs.take(rows.values).values
    example_costs = RaggedArray.from_lengths(values, lengths)
    return {"costs": pack_features(example_costs, _renumber_examples(rows), *batch["target"].shape)[0]}
