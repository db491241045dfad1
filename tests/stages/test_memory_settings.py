"""The automatic choice of accumulation and rematerialization."""

import pytest

import radt5_jax
from radt5_jax.config.schema import TrainConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages import trainer
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.memory_settings import measure_compiled_memory, select_memory_settings
from tests.support import commands, parity, tiny

TRAIN = TrainConfig(batch_size=8, packing=False)


@pytest.fixture(scope="module")
def dataset():
    sources = parity.create_random_sequences([250] * 16)
    return StageDataset.from_tokens(sources, parity.create_random_sequences([30] * 16), TRAIN, seed=0)


def make_objective(train):
    return ModelObjective.from_config(tiny.T5_CONFIG, parity.create_partitioner(), ForwardContext(), train)


def test_settings_change_only_if_the_step_does_not_fit(dataset):
    default_bytes = measure_compiled_memory(make_objective(TRAIN), dataset, TRAIN)
    assert select_memory_settings(make_objective, dataset, TRAIN, 4 * default_bytes) == TRAIN

    max_bytes = default_bytes * 2 // 3
    train = select_memory_settings(make_objective, dataset, TRAIN, max_bytes)
    assert train.accumulate > 1
    assert not train.remat
    assert measure_compiled_memory(make_objective(train), dataset, train) <= max_bytes


def test_the_smallest_step_is_selected_if_none_fits(dataset):
    assert select_memory_settings(make_objective, dataset, TRAIN, max_bytes=1).accumulate == 8


def test_a_run_with_little_memory_has_the_same_losses(recipe, tiny_data, reference_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trainer, "get_memory_budget", lambda _: 1)
    radt5_jax.train(recipe, data=tiny_data, out=tmp_path / "run")
    assert "using train.accumulate=" in capsys.readouterr().err
    expected = commands.read_log_column(reference_run, "loss")
    assert commands.read_log_column(tmp_path / "run", "loss") == pytest.approx(expected, rel=1e-3)
