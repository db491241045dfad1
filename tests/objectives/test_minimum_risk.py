"""Minimum-risk training and replay."""

import jax
import numpy as np
import pytest
import torch

import radt5_jax
from radt5_jax import FlaxT5ForConditionalGeneration
from radt5_jax.batching.collate import pack_features
from radt5_jax.data.features import TokenizedFile
from radt5_jax.kernels import cross_entropy
from radt5_jax.objectives.minimum_risk import REFERENCE_COST
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.pipeline.dry_run import plan_runs
from radt5_jax.ragged import EOS, RaggedArray
from radt5_jax.stages.candidates import append_candidates
from radt5_jax.tasks import TASKS
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from tests.support import parity, tiny

SOURCES = parity.create_random_sequences([9, 5, 7])
# Per example: the reference, followed by the candidates.
TARGET_SEQUENCES = [
    parity.create_random_sequences(lengths, seed) for seed, lengths in enumerate([[3, 2, 5, 1], [4], [2, 3, 3]])
]
COSTS = [[REFERENCE_COST, 0.5, 4.0, 2.0], [REFERENCE_COST], [REFERENCE_COST, 0.0, 3.0]]
RECIPE = """
model: {model}
train: {{batch_size: 8, learning_rate: 0.01, max_buckets: 1, log_every: 1, checkpoint_every: 3, keep: last}}
decode: {{beams: 1, max_length: 12}}
stages:
  base: {{tasks: [summarize], train: {{epochs: 12, checkpoint_every: 100, eval_every: 100}}, evaluate: []}}
  risk: {{init: base, tasks: [summarize], replay: [nli, sts], mixture: {{replay_ratio: 0.5}}, risk: {{weight: 0.5}}}}
"""


def compute_torch_loss(torch_model, risk_weight):
    """Returns the minimum-risk loss, from one unpacked forward pass per target sequence."""
    loss = 0
    for example_index, (sequences, costs) in enumerate(zip(TARGET_SEQUENCES, COSTS, strict=True)):
        source = torch.tensor(SOURCES[example_index][None]).long()
        all_labels = [torch.tensor(sequences[index][None]).long() for index in range(len(sequences))]
        mean_log_probabilities = torch.stack([-torch_model(source, labels=labels).loss for labels in all_labels])
        risk = mean_log_probabilities[1:].softmax(0) @ torch.tensor(costs[1:])
        reference_log_likelihood = mean_log_probabilities[0] * len(sequences[0])
        loss += risk_weight * risk - (1 - risk_weight) * reference_log_likelihood
    return loss


def build_risk_batch():
    """Returns the examples packed into two rows, followed by one row of padding."""
    rows = [[0, 2], [1]]
    targets = RaggedArray.from_iterable(sequences.values for sequences in TARGET_SEQUENCES)
    token_costs = [
        np.repeat(costs, sequences.lengths) for costs, sequences in zip(COSTS, TARGET_SEQUENCES, strict=True)
    ]
    ragged_costs = RaggedArray(np.concatenate(token_costs).astype(np.float32), targets.offsets)
    batch = parity.build_packed_batch(SOURCES, targets, rows, shape=(16, 24), row_indices=np.arange(3))
    batch["costs"], _ = pack_features(ragged_costs, RaggedArray.from_iterable(rows), row_count=3, sequence_length=24)
    return batch


@pytest.mark.parametrize("max_logits_per_chunk", [cross_entropy.MAX_LOGITS_PER_CHUNK, 8192])
def test_packed_loss_and_gradients_match_unpacked_pytorch(tiny_t5, monkeypatch, max_logits_per_chunk):
    monkeypatch.setattr(cross_entropy, "MAX_LOGITS_PER_CHUNK", max_logits_per_chunk)
    model = FlaxT5ForConditionalGeneration.from_pretrained(tiny_t5)
    objective = ModelObjective(model.config, parity.create_partitioner(), risk_weight=0.7)
    loss, gradients = jax.jit(jax.value_and_grad(objective))(model.network.params, build_risk_batch())

    torch_model = parity.load_torch_t5(tiny_t5)
    expected_loss = compute_torch_loss(torch_model, risk_weight=0.7)
    expected_loss.backward()
    assert float(loss) == pytest.approx(expected_loss.item(), rel=1e-5)
    assert np.max(parity.compare_gradients(gradients, model.config, torch_model)) < 1e-4


@pytest.mark.parametrize(
    ("metric", "has_zero_cost"), [("rouge", [True, False, False]), ("labels", [True, True, False])]
)
def test_candidate_costs_follow_the_metric(tiny_t5, metric, has_zero_cost):
    tokenizer = SentencePieceTokenizer.from_directory(tiny_t5)
    records = [{"impression": "Left pleural effusion."}] * 2
    references = tokenizer.encode(record["impression"] for record in records)
    tokenized_file = TokenizedFile(None, TASKS["summarize"], records, references, references, tokenizer)
    candidates = ["left pleural effusion", "An effusion is seen.", "Normal.", "mass " * 600]
    targets, costs = append_candidates(tokenized_file, references, [candidates, ["Alone."]], metric)
    assert targets[0].tolist() == tokenizer.encode([records[0]["impression"], *candidates[:3]]).values.tolist()
    assert targets[1].tolist() == references[1].tolist()
    first_reference_cost, *candidate_costs, second_reference_cost = costs[targets.values == EOS]
    assert first_reference_cost == second_reference_cost == REFERENCE_COST
    assert [cost == 0 for cost in candidate_costs] == has_zero_cost
    assert candidate_costs[2] == references.lengths.mean()


def test_stage_with_risk_and_replay_trains_and_resumes_with_the_same_candidates(tiny_t5, tiny_data, tmp_path):
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text(RECIPE.format(model=tiny_t5))
    [(_, result)] = plan_runs(recipe_path, data=tiny_data)
    assert result.stages["risk"].plan["examples"] == 72
    run = radt5_jax.train(recipe_path, data=tiny_data, out=tmp_path / "run")
    assert run.read("risk", "plan.json")["shares"] == pytest.approx({"summarize": 2 / 3, "nli": 1 / 6, "sts": 1 / 6})
    assert {"nli/test", "sts/test", "summarize/test"} <= run.results()["risk"]["scores"].keys()
    stage_directory = tmp_path / "run/risk"
    candidates_path = stage_directory / "predictions/summarize.train.rivals.jsonl"
    assert any(len(line["rivals"]) > 1 for line in tiny.read_jsonl(candidates_path))

    expected_losses = [line["loss"] for line in run.read("risk", "log.jsonl")]
    modification_time = candidates_path.stat().st_mtime_ns
    (stage_directory / "result.json").unlink()
    (stage_directory / f"checkpoints/{len(expected_losses)}/commit_success.txt").unlink()
    radt5_jax.train(recipe_path, data=tiny_data, out=tmp_path / "run")
    assert [line["loss"] for line in run.read("risk", "log.jsonl")] == expected_losses
    assert candidates_path.stat().st_mtime_ns == modification_time
