"""Commands in a cluster of two processes on loopback, with two CPU devices each."""

import signal

import numpy as np
import pytest

import radt5_jax
from tests.support import commands, tiny


@pytest.fixture
def start_training(recipe, tiny_data):
    def start_processes(run_directory, *arguments):
        return commands.start_process_pair("train", recipe, *arguments, "--data", tiny_data, "--out", run_directory)

    return start_processes


def wait_for_processes(processes, expected_code=0):
    try:
        return [commands.wait_for_exit(process, expected_code) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(
    "mesh",
    [
        pytest.param("mesh.fsdp=1", marks=[pytest.mark.slow, pytest.mark.release]),
        "mesh.fsdp=4",
        pytest.param("mesh.tensor=4", marks=[pytest.mark.slow, pytest.mark.release]),
    ],
)
def test_train_export_and_predict_match_one_process(start_training, reference_run, tiny_data, tmp_path, mesh):
    cache_directory = tmp_path / "compile-cache"
    run_directory = tmp_path / "run"
    processes = start_training(run_directory, mesh, "--compile-cache", cache_directory)
    primary_output, secondary_output = wait_for_processes(processes)
    assert not any(cache_directory.iterdir())  # An entry that only process 0 loads can hang a later command.
    assert "on 2 hosts" in primary_output
    assert "Stages against tasks" in primary_output
    assert "Stages against tasks" not in secondary_output
    assert commands.read_log_column(run_directory, "tokens") == commands.read_log_column(reference_run, "tokens")
    expected_losses = commands.read_log_column(reference_run, "loss")
    assert commands.read_log_column(run_directory, "loss") == pytest.approx(expected_losses, rel=1e-5)

    export_directory = tmp_path / "export"
    wait_for_processes(commands.start_process_pair("export", run_directory, mesh, "--out", export_directory))
    exported_params = commands.load_params(export_directory)
    for name, trained_param in commands.load_params(run_directory / "second").items():
        assert np.array_equal(exported_params[name], trained_param), name

    input_path = tiny_data / "summarize/test.jsonl"
    output_path = tmp_path / "predictions.jsonl"
    predict_arguments = ["predict", export_directory, input_path, mesh, "--task", "summarize", "--out", output_path]
    wait_for_processes(commands.start_process_pair(*predict_arguments))
    predictions = tiny.read_jsonl(output_path)
    assert [prediction["id"] for prediction in predictions] == [record["id"] for record in tiny.read_jsonl(input_path)]
    assert predictions == tiny.read_jsonl(run_directory / "second/predictions/summarize.test.jsonl")
    assert predictions == radt5_jax.predict(run_directory, input_path, task="summarize")


@pytest.mark.slow
@pytest.mark.release
def test_run_resumes_after_sigterm_and_sigkill_to_one_process(start_training, tmp_path):
    run_directory = tmp_path / "run"
    mesh = "mesh.fsdp=2"
    wait_for_processes(start_training(tmp_path / "reference", mesh))

    primary, secondary = start_training(run_directory, mesh)
    assert commands.wait_until(lambda: commands.count_logged_steps(run_directory) >= 2, secondary)
    secondary.send_signal(signal.SIGTERM)
    assert all("nothing lost" in output for output in wait_for_processes([primary, secondary], 143))

    primary, secondary = start_training(run_directory, mesh)
    assert commands.wait_until(lambda: commands.count_logged_steps(run_directory) >= 14, secondary)
    secondary.kill()
    commands.wait_for_exit(secondary, -9)
    assert primary.wait(commands.TIMEOUT_SECONDS) != 0  # The surviving process must exit by itself.

    assert "resuming at step" in wait_for_processes(start_training(run_directory, mesh))[0]
    commands.assert_same_run(run_directory, tmp_path / "reference")


def test_processes_without_a_shared_directory_fail_before_training(recipe, tiny_data, tmp_path):
    output_options = [("--out", tmp_path / "a"), ("--out", tmp_path / "b")]
    processes = commands.start_process_pair("train", recipe, "--data", tiny_data, per_process_arguments=output_options)
    for output in wait_for_processes(processes, 2):
        assert "the hosts do not share" in output
        assert "Traceback" not in output
    assert not any(tmp_path.glob("*/first"))
