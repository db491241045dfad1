"""Record-level prediction for one task, with a T5 or a BERT."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import jax
import numpy as np

from radt5_jax.config.overrides import flatten_settings
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.console import log_info
from radt5_jax.data.features import AnyTokenizer, encode_sources
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.decoding.decoder import DecodingModel, convert_kernels
from radt5_jax.distributed import devices, multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.classification import BertPredictor
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.seq2seq import T5Predictor
from radt5_jax.inference.source import ModelSource
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig
from radt5_jax.models.params import Params
from radt5_jax.models.t5.config import T5Config
from radt5_jax.outputs.chunked_job import ProcessGroup
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record, Task, get_task

ModelPredictor = T5Predictor | BertPredictor
PROCESS_GROUP = ProcessGroup(multihost.synchronize_processes, lambda value: int(multihost.all_gather_int(value)[0]))

_CPU_CHUNK_SIZE_RANGE = (64, 1024)
_ACCELERATOR_CHUNK_SIZE_RANGE = (2048, 16_384)  # The decoding slots drain at the end of each chunk.


@dataclass
class Predictor:
    """A callable that maps records of one task to predictions. Params are loaded on the first call, and reused."""

    source: ModelSource
    task: Task
    context: ForwardContext
    partitioner: Partitioner
    retrieval_index: RetrievalIndex | None
    on_batch_end: Callable[[], None] = lambda: None

    @classmethod
    def from_model(
        cls, model: PathLike, task: str, overrides: Sequence[str] = (), runtime: Runtime | None = None
    ) -> Self:
        """Returns a predictor of `task` for `model`, with the KEY=VALUE `overrides` applied to its settings.

        Raises UserError if `model` cannot be opened or does not support `task`.
        """
        all_devices = devices.initialize_devices(runtime or Runtime())
        source = open_model(str(model), task).apply_overrides(overrides)
        task_spec = get_task(task, source.settings.all_tasks)
        source.validate_task(task_spec)
        log_info(f"platform: {devices.describe_devices(all_devices)}\nmodel: {source.name}")
        partitioner = Partitioner.from_devices(all_devices, source.settings.mesh)
        context = ForwardContext.from_config(source.settings.compute, partitioner, all_devices[0].platform)
        retrieval_index = source.load_retrieval_index() if task_spec.examples else None
        return cls(source, task_spec, context, partitioner, retrieval_index)

    @cached_property
    def params(self) -> Params:
        """The model's params, on the devices."""
        return self.source.load_params(self.partitioner)

    @cached_property
    def model_predictor(self) -> ModelPredictor:
        """The token-level predictor, which holds the loaded params."""
        return make_model_predictor(
            model_config=self.source.config,
            context=self.context,
            partitioner=self.partitioner,
            params=self.params,
            tokenizer=self.source.load_tokenizer(),
            decode_config=self.source.settings.decode,
            on_batch_end=self.on_batch_end,
        )

    def add_retrieved_examples(self, records: Sequence[Record]) -> Sequence[Record]:
        """Returns `records` with their retrieved examples, or unchanged if the task uses none."""
        if not self.retrieval_index:
            return records
        return self.retrieval_index.add_retrieved_examples(records, training=False)

    def __call__(self, records: Sequence[Record], origin: PathLike = "the input") -> list[Record]:
        """Returns a prediction for each of `records`, in order. Each record needs an `id`.

        `origin` names the records in messages. Raises UserError if an input is too long or memory runs out.
        """
        counts: Counter[str] = Counter()
        predictions = self.predict_records(records, counts)
        for record_number, prediction in enumerate(predictions, 1):
            if "error" in prediction:
                raise UserError(f"{origin}, record {record_number}: {prediction['error']}")
        self.log_counts(counts, origin)
        return predictions

    def predict_records(self, records: Sequence[Record], counts: Counter[str]) -> list[Record]:
        """Returns a prediction for each of `records`, in order, or an `error` for one that is too long.

        Adds to `counts` what `log_counts` reports. Raises UserError if memory runs out.
        """
        records = self.add_retrieved_examples(self.task.prepare_records(records))
        tokenizer = self.source.load_tokenizer()
        tokens = encode_sources(tokenizer, self.task, records)
        max_length = min(self.source.settings.truncate.source or tokenizer.max_length, tokenizer.max_length)
        is_overlong = tokens.lengths > max_length
        predictions = {}
        if not self.source.settings.truncate.source:
            for index in np.flatnonzero(is_overlong).tolist():
                error = (
                    f"the input has {tokens.lengths[index]} tokens, past the limit of {max_length}; "
                    f"shorten it, or set truncate.source={max_length}"
                )
                predictions[index] = {"id": records[index]["id"], "prediction": None, "error": error}
        elif is_overlong.any():
            counts["truncated"] += int(is_overlong.sum())
            tokens = tokenizer.truncate_tokens(tokens, max_length)

        if valid_indices := [index for index in range(len(records)) if index not in predictions]:
            sources = tokens.take(np.array(valid_indices))
            valid_records = [records[index] for index in valid_indices]
            with devices.translate_out_of_memory("Lower decode.batch_size or decode.beams, or raise mesh.tensor."):
                outputs = self.model_predictor(self.task, sources, valid_records)
            predictions.update(zip(valid_indices, outputs, strict=True))
            counts["predicted"] += len(outputs)
            counts["background"] += sum(bool(record.get("background")) for record in valid_records)
            counts["unknown"] += len(tokenizer.find_rows_with_unk(sources))
            counts["hit_limit"] += sum("hit_limit" in output for output in outputs)
        return [predictions[index] for index in range(len(records))]

    def log_counts(self, counts: Counter[str], origin: PathLike) -> None:
        """Logs the inputs of `origin` that the model did not see in full, and the outputs that it did not finish."""
        if counts["truncated"]:
            log_info(f"{counts['truncated']} inputs were truncated to {self.source.settings.truncate.source} tokens")
        if self.task.background and counts["predicted"] and not counts["background"]:
            log_info(f"warning: the model uses the field 'background', but no record in {origin} has it")
        if counts["unknown"]:
            log_info(f"warning: {counts['unknown']} inputs have out-of-vocabulary characters; `radt5 audit` lists them")
        if counts["hit_limit"]:
            log_info(f"{counts['hit_limit']} predictions reached decode.max_length, and are marked hit_limit")

    def compute_fingerprint(self) -> dict[str, Any]:
        """Returns everything that determines the predictions, as JSON values by display name.

        The model is identified by its content, so it may move. Every process must call this method.
        """
        digest = hashlib.sha256(self.source.load_tokenizer().serialized.encode())
        for _, param in sorted(self.params.items()):
            digest.update(np.ascontiguousarray(multihost.fetch_global_array(param)).view(np.uint8).data)
        # Without the settings that a user changes after running out of memory.
        settings = self.source.settings.model_dump(mode="json", exclude={"mesh": True, "decode": {"batch_size"}})
        return {
            "the model": digest.hexdigest(),
            "the retrieved reports": self.retrieval_index.compute_checksum() if self.retrieval_index else None,
            **dict(flatten_settings(settings)),
        }


def get_chunk_size_range() -> tuple[int, int]:
    """Returns the minimum and maximum number of records that a model predicts between two saves."""
    return _CPU_CHUNK_SIZE_RANGE if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_SIZE_RANGE


def make_model_predictor(
    model_config: ModelConfig,
    context: ForwardContext,
    partitioner: Partitioner,
    params: Params,
    tokenizer: AnyTokenizer,
    decode_config: DecodeConfig,
    on_batch_end: Callable[[], None] = lambda: None,
) -> ModelPredictor:
    """Returns the T5 or BERT predictor for `params`. It calls `on_batch_end` after each batch."""
    if not tokenizer.is_generative:
        classifier = BertClassifier.from_params(model_config, convert_kernels(params, context))
        return BertPredictor(classifier, context, partitioner, tokenizer, decode_config, on_batch_end)
    model = DecodingModel.from_params(cast(T5Config, model_config), params, context, partitioner)
    return T5Predictor(model, tokenizer, decode_config, on_batch_end)
