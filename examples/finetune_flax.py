"""Fine-tunes a T5 in the style of transformers' Flax scripts: python finetune_flax.py MODEL TRAIN.jsonl OUT"""

import json
import sys
from pathlib import Path

import jax
import optax
from transformers import AutoTokenizer

from radt5_jax import FlaxT5ForConditionalGeneration

model = FlaxT5ForConditionalGeneration.from_pretrained(sys.argv[1])
model.save_pretrained(sys.argv[3])  # Its tokenizer keeps "<5 mm" apart from "5 mm", unlike T5's published one.
tokenizer = AutoTokenizer.from_pretrained(sys.argv[3])
records = [json.loads(line) for line in Path(sys.argv[2]).read_bytes().splitlines()]
inputs = tokenizer([f"summarize: {record['findings']}" for record in records], padding=True, return_tensors="np")
labels = tokenizer([record["impression"] for record in records], padding=True, return_tensors="np").input_ids
optimizer = optax.adamw(3e-4)


def compute_loss(params, batch, labels, dropout_rng):
    decoder_input_ids = jax.numpy.roll(labels, 1, axis=1).at[:, 0].set(model.config.decoder_start_token_id)
    logits = model(**batch, decoder_input_ids=decoder_input_ids, params=params, train=True, dropout_rng=dropout_rng)[0]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(where=labels != tokenizer.pad_token_id)


@jax.jit
def run_train_step(params, optimizer_state, batch, labels, dropout_rng):
    gradients = jax.grad(compute_loss)(params, batch, labels, dropout_rng)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state


params, optimizer_state = model.params, optimizer.init(model.params)
for sampling_rng, dropout_rng in jax.random.split(jax.random.key(0), (100, 2)):  # 100 steps of 8 records.
    indices = jax.random.choice(sampling_rng, len(records), (8,))
    batch = {name: array[indices] for name, array in inputs.items()}
    params, optimizer_state = run_train_step(params, optimizer_state, batch, labels[indices], dropout_rng)
model.save_pretrained(sys.argv[3], params=params)
