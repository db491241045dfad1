"""Opens the teacher of a stage, and predicts training records with it."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from radt5_jax.artifacts.formats import DirectoryKind, detect_directory_kind
from radt5_jax.config.schema import Recipe, StageConfig
from radt5_jax.data.leakage import normalize_text
from radt5_jax.data.records import IDENTIFIER_FIELDS
from radt5_jax.data.retrieval import NEIGHBOR_COUNT, RetrievalIndex
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.predictor import Predictor
from radt5_jax.inference.source import ModelSource
from radt5_jax.storage import get_absolute_path
from radt5_jax.tasks import Record, Task

# The fields by which an indexed report is recognized as a training record, from the most specific on.
_MATCHED_FIELDS = (("id", "findings", "impression"), ("findings", "impression"), ("findings",))


@dataclass(frozen=True)
class Teacher:
    """Predicts training records as `predictor` predicts new ones, but retrieves nothing from their own patients."""

    predictor: Predictor
    index: RetrievalIndex | None

    @classmethod
    def from_predictor(cls, predictor: Predictor, training_records: Sequence[Record]) -> Self:
        """Returns the teacher that takes over the retrieval of `predictor`, for any of `training_records`."""
        index = predictor.retrieval_index
        if index:
            records = copy_identifiers(predictor.task.prepare_records(training_records), index.records)
            # Reranking uses every neighbor, and not only those in the prompt.
            index = replace(index, task=replace(index.task, examples=NEIGHBOR_COUNT), records=records)
        return cls(replace(predictor, retrieval_index=None), index)

    def predict_records(self, records: Sequence[Record]) -> list[Record]:
        """Returns a prediction for each of `records`, or an `error` for one that is too long."""
        if self.index:
            records = self.index.add_retrieved_examples(self.predictor.task.prepare_records(records), training=True)
        return self.predictor.predict_records(records, Counter())

    def compute_fingerprint(self) -> dict[str, Any]:
        """Returns everything that determines the predictions. Every process must call this method."""
        checksum = self.index.compute_checksum() if self.index else None
        return self.predictor.compute_fingerprint() | {"the retrieved reports": checksum}


def copy_identifiers(training_records: Sequence[Record], indexed_records: Sequence[Record]) -> list[Record]:
    """Returns `indexed_records`, each with the identifiers of the training record that is the same report, if any.

    The index of an export has no identifiers, and that of another run may have different ones. Matches are
    one-to-one, since many reports have the findings of one template.
    """
    records = list(indexed_records)
    unmatched_training = list(training_records)
    unmatched_indices = list(range(len(records)))
    for fields in _MATCHED_FIELDS:
        queues: dict[tuple[bytes, ...], deque[int]] = defaultdict(deque)
        for index in unmatched_indices:
            queues[_get_key(records[index], fields)].append(index)
        remaining_training = []
        for record in unmatched_training:
            if queue := queues.get(_get_key(record, fields)):
                index = queue.popleft()
                records[index] = records[index] | {name: record[name] for name in IDENTIFIER_FIELDS if name in record}
            else:
                remaining_training.append(record)
        unmatched_training = remaining_training
        unmatched_indices = sorted(index for queue in queues.values() for index in queue)
    return records


def _get_key(record: Record, fields: Sequence[str]) -> tuple[bytes, ...]:
    return tuple(normalize_text(record.get(field, "")) for field in fields)


def open_teacher_model(model: str, task_name: str, *, require_weights: bool = True) -> ModelSource:
    """Returns the MODEL `model`. Raises UserError if it cannot be opened, or is an ensemble or a probe."""
    if detect_directory_kind(get_absolute_path(model)) in (DirectoryKind.ENSEMBLE, DirectoryKind.PROBE):
        raise UserError(f"{model} is an ensemble or a probe, but a teacher must be one T5 or BERT")
    return open_model(model, task_name, require_weights=require_weights)


def configure_teacher(
    source: ModelSource, recipe: Recipe, stage: StageConfig, task_name: str
) -> tuple[ModelSource, Task]:
    """Returns `source` with the run's hardware settings and `stage.distill.overrides`, and its own form of the task.

    Raises UserError if an override is invalid, or if the teacher cannot predict the task.
    """
    settings = source.settings
    decode = settings.decode.model_copy(update={"batch_size": stage.decode.batch_size or settings.decode.batch_size})
    update = {"decode": decode, "compute": recipe.compute, "tasks": recipe.tasks | settings.tasks}
    source = replace(source, settings=settings.model_copy(update=update)).apply_overrides(stage.distill.overrides)
    task = source.settings.all_tasks[task_name]
    student_task = recipe.all_tasks[task_name]
    if not set(task.input_fields) <= set(student_task.input_fields) or set(task.labels) != set(student_task.labels):
        raise UserError(f"{source.name} defines the task {task_name} with other fields or labels than the recipe")
    source.validate_task(task)
    return source, task
