"""Measures the baselines, each with its fastest settings: Hugging Face's Trainer and `generate`, and CTranslate2."""

import contextlib
import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.rounds import Round, time_call
from benchmarks.speed.workloads import LEARNING_RATE, TrainingWorkload, select_representative_batches
from radt5_jax.config.schema import TrainConfig
from radt5_jax.distributed.cpu_features import has_bfloat16_instructions
from radt5_jax.ragged import TOKEN_TYPE_OFFSET, RaggedArray
from radt5_jax.tasks import TASKS

# The fixed lengths that the thesis padded to.
PADDED_SOURCE_LENGTH = 512
PADDED_TARGET_LENGTH = 200
_PADDED_MICRO_BATCH_SIZE = 8  # 32 fully padded rows need most of 24 GB, and are no faster.
_GENERATE_BATCH_SIZES = {"cpu": 16, "gpu": 256}
_RESERVED_GPU_BYTES = 16 * 2**30  # For the other systems of a comparison, which stay loaded.
_IGNORED_LABEL = -100

DecodeFn = Callable[[list[list[int]]], list[str]]  # Maps source token IDs to generated texts.


def _create_collator(workload: TrainingWorkload, pad_to_max_length: bool) -> Callable[[list[Any]], dict[str, Any]]:
    import torch

    def pad_rows(rows: list[list[int]], max_length: int, pad_value: int) -> Any:
        length = max_length if pad_to_max_length else max(map(len, rows))
        if workload.platform != "cpu":
            length += -length % 8
        return torch.tensor([(row + [pad_value] * length)[:length] for row in rows])

    def collate_examples(examples: list[dict[str, list[int]]]) -> dict[str, Any]:
        input_ids = pad_rows([example["input_ids"] for example in examples], PADDED_SOURCE_LENGTH, pad_value=0)
        attention_mask = (input_ids != 0).long()
        if workload.classification_task:
            return {
                "input_ids": input_ids % TOKEN_TYPE_OFFSET,
                "token_type_ids": input_ids // TOKEN_TYPE_OFFSET,
                "attention_mask": attention_mask,
                "labels": torch.tensor([example["labels"][0] for example in examples]),
            }
        labels = pad_rows([example["labels"] for example in examples], PADDED_TARGET_LENGTH, pad_value=_IGNORED_LABEL)
        return {"input_ids": input_ids, "attention_mask": attention_mask, "labels": labels}

    return collate_examples


def _create_dataset(workload: TrainingWorkload) -> Any:
    import datasets

    return datasets.Dataset.from_dict(
        {
            "input_ids": [workload.sources[index].tolist() for index in range(len(workload.sources))],
            "labels": [workload.targets[index].tolist() for index in range(len(workload.targets))],
            # Grouping by source and target length pads less than the default, which uses only the source length.
            "length": workload.sources.lengths + 2 * workload.targets.lengths,
        }
    )


def create_trainer(
    workload: TrainingWorkload, output_directory: str, *, use_compile: bool = False, pad_to_max_length: bool = False
) -> Any:
    """Returns a `Seq2SeqTrainer` for one epoch of `workload`, which writes to `output_directory`.

    `use_compile` enables `torch.compile`. `pad_to_max_length` pads every batch to the thesis's fixed lengths.
    """
    import torch
    import transformers
    from transformers import (
        BertForSequenceClassification,
        Seq2SeqTrainer,
        Seq2SeqTrainingArguments,
        T5ForConditionalGeneration,
    )

    transformers.logging.set_verbosity_error()
    # Batches vary in length, so a first compilation for static shapes would be wasted.
    torch._dynamo.config.assume_static_by_default = False
    micro_batch_size = min(_PADDED_MICRO_BATCH_SIZE, workload.batch_size) if pad_to_max_length else workload.batch_size
    arguments = Seq2SeqTrainingArguments(
        output_directory,
        per_device_train_batch_size=micro_batch_size,
        gradient_accumulation_steps=workload.batch_size // micro_batch_size,
        num_train_epochs=1,
        learning_rate=LEARNING_RATE,
        warmup_steps=TrainConfig().warmup_fraction,  # A value below 1 is a fraction of the steps.
        weight_decay=TrainConfig().weight_decay,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        remove_unused_columns=False,
        use_cpu=workload.platform == "cpu",
        bf16=workload.platform != "cpu" or has_bfloat16_instructions(),
        torch_compile=use_compile,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    if workload.classification_task:
        label_count = len(TASKS[workload.classification_task].labels)
        model = BertForSequenceClassification.from_pretrained(
            workload.model, num_labels=label_count, attn_implementation="sdpa"
        )
    else:
        model = T5ForConditionalGeneration.from_pretrained(workload.model, use_cache=False, attn_implementation="sdpa")
    collator = _create_collator(workload, pad_to_max_length)
    return Seq2SeqTrainer(model, arguments, data_collator=collator, train_dataset=_create_dataset(workload))


def _sample_batches(trainer: Any, workload: TrainingWorkload) -> np.ndarray:
    """Returns the example indices [step, example] of representative batches from the sampler of `trainer`."""
    example_order = list(trainer._get_train_sampler())
    full_batch_count = len(example_order) // workload.batch_size
    batches = np.reshape(example_order[: full_batch_count * workload.batch_size], (-1, workload.batch_size))
    max_lengths = [tokens.lengths[batches].max(axis=1) for tokens in (workload.sources, workload.targets)]
    return batches[select_representative_batches(np.column_stack(max_lengths), workload.step_count)]


def measure_trainer(
    workload: TrainingWorkload, *, use_compile: bool = False, pad_to_max_length: bool = False
) -> Iterator[Round]:
    """Yields timed rounds of the Trainer's own loop over `workload.step_count` batches. See `create_trainer`."""
    import torch
    from transformers import TrainerCallback

    timestamps: list[float] = []

    class EpochTimer(TrainerCallback):
        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            if workload.platform != "cpu":
                torch.cuda.synchronize()
            timestamps.append(time.perf_counter())

        on_epoch_end = on_epoch_begin

    with tempfile.TemporaryDirectory() as output_directory:
        trainer = create_trainer(
            workload, output_directory, use_compile=use_compile, pad_to_max_length=pad_to_max_length
        )
        sampled_batches = _sample_batches(trainer, workload)
        trainer.add_callback(EpochTimer())

        def time_epoch(batches: np.ndarray) -> float:
            trainer._get_train_sampler = lambda *_: batches.ravel().tolist()
            trainer.train()
            torch.cuda.empty_cache()  # For the other Trainer of the comparison.
            return timestamps[-1] - timestamps[-2]

        warmup_seconds = time_epoch(sampled_batches if use_compile else sampled_batches[:1, :_PADDED_MICRO_BATCH_SIZE])
        while True:
            seconds = time_epoch(sampled_batches)
            details = {"compile_seconds": warmup_seconds - seconds} if use_compile else {}
            yield Round(sampled_batches.size, seconds, details)


def find_max_batch_size(workload: TrainingWorkload) -> int:
    """Returns the largest batch size, up to `workload`'s, at which the Trainer's padded batches fit in GPU memory."""
    import torch

    if workload.platform == "cpu":
        return workload.batch_size
    torch.cuda.set_per_process_memory_fraction(1 - _RESERVED_GPU_BYTES / torch.cuda.mem_get_info()[1])
    for eighths in (8, 6, 4, 3, 2):
        batch_size = workload.batch_size * eighths // 8
        with contextlib.suppress(torch.OutOfMemoryError):
            next(measure_trainer(replace(workload, batch_size=batch_size)))
            return batch_size
        gc.collect()
    return workload.batch_size // 8


def train_end_to_end(
    model: str, train_path: str, output_directory: str, epoch_count: int, platform: str, *, use_compile: bool
) -> None:
    """Does the work of a user's script: tokenizes the JSONL file at `train_path`, trains `model`, and saves it."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    records = [json.loads(line) for line in Path(train_path).read_text().splitlines()]
    sources = RaggedArray.from_iterable(tokenizer([f"summarize: {record['findings']}" for record in records]).input_ids)
    targets = RaggedArray.from_iterable(tokenizer([record["impression"] for record in records]).input_ids)
    trainer = create_trainer(
        TrainingWorkload(model, sources, targets, step_count=0, platform=platform),
        output_directory,
        use_compile=use_compile,
    )
    trainer.args.num_train_epochs = epoch_count
    trainer.train()
    trainer.save_model()
    tokenizer.save_pretrained(output_directory)


def measure_generate(
    model: str, prompts: list[str], max_length: int, platform: str = "cpu", batch_size: int | None = None
) -> Iterator[Round]:
    """Yields timed rounds of PyTorch's `generate` for `model` on `prompts`, with 4 beams and `max_length`."""
    import torch
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    tokenizer = AutoTokenizer.from_pretrained(model)
    network = T5ForConditionalGeneration.from_pretrained(model, attn_implementation="sdpa").eval()
    if platform != "cpu":
        network.to("cuda", torch.bfloat16)
    batch_size = batch_size or _GENERATE_BATCH_SIZES[platform]

    def decode_rows(rows: list[list[int]]) -> list[str]:
        texts = []
        for start in range(0, len(rows), batch_size):
            batch = tokenizer.pad({"input_ids": rows[start : start + batch_size]}, return_tensors="pt")
            output_ids = network.generate(**batch.to(network.device), num_beams=4, max_length=max_length)
            texts += tokenizer.batch_decode(output_ids, skip_special_tokens=True)
        return texts

    return _measure_decoding(tokenizer, prompts, decode_rows)


def measure_ctranslate2(model: str, prompts: list[str], max_length: int, precision: str) -> Iterator[Round]:
    """Yields timed rounds of CTranslate2 in `precision` for `model` on `prompts`, with 4 beams and `max_length`."""
    import ctranslate2
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    with tempfile.TemporaryDirectory() as model_directory:
        ctranslate2.converters.TransformersConverter(model).convert(model_directory, force=True)
        translator = ctranslate2.Translator(model_directory, compute_type=precision, intra_threads=os.cpu_count())

    def decode_rows(rows: list[list[int]]) -> list[str]:
        tokens = [tokenizer.convert_ids_to_tokens(row) for row in rows]
        results = translator.translate_batch(tokens, beam_size=4, max_batch_size=32, max_decoding_length=max_length - 1)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    return _measure_decoding(tokenizer, prompts, decode_rows)


def _measure_decoding(tokenizer: Any, prompts: list[str], decode_rows: DecodeFn) -> Iterator[Round]:
    def decode_in_length_order() -> list[str]:
        rows = tokenizer(prompts).input_ids
        order = np.argsort([len(row) for row in rows], kind="stable")
        texts = decode_rows([rows[index] for index in order])
        return [texts[index].strip() for index in np.argsort(order)]

    decode_rows(tokenizer(prompts[:2]).input_ids)  # Warmup.
    while True:
        texts, seconds = time_call(decode_in_length_order)
        yield Round(len(prompts), seconds, {"texts": texts})


def main() -> None:
    """Runs `train_end_to_end` with the command-line arguments, so that `time_command` can time the whole process."""
    model, train_path, output_directory, epoch_count, platform, mode = sys.argv[1:]
    train_end_to_end(model, train_path, output_directory, int(epoch_count), platform, use_compile=mode == "compiled")


if __name__ == "__main__":
    main()
