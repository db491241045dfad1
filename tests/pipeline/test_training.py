import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radt5_jax
from radt5_jax import Runtime, UserError
from radt5_jax.artifacts.runs import Run
from radt5_jax.distributed import devices
from radt5_jax.inference.loading import open_model
from radt5_jax.storage import write_records
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.training.step import TrainStep, _jit_train_step
from tests.support import commands, tiny


@pytest.fixture
def data_copy(tiny_data, tmp_path):
    return shutil.copytree(tiny_data, tmp_path / "data")


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


@pytest.fixture
def train_stage(tiny_t5, tmp_path):
    """Yields a function that trains a recipe with the single stage `only`, given as a YAML flow mapping."""

    def run_training(stage_yaml, data, extra_yaml="", **options):
        recipe = tmp_path / "recipe.yaml"
        recipe.write_text(
            f"model: {tiny_t5}\ntrain: {{batch_size: 8, max_buckets: 1}}\nstages: {{only: {stage_yaml}}}\n{extra_yaml}"
        )
        return radt5_jax.train(recipe, data=data, out=tmp_path / "run", **options)

    yield run_training
    devices.initialize_devices(Runtime())


def update_record(path, index, **fields):
    """Sets `fields` in the record at `index` of the JSONL file `path`. A value of None deletes its field."""
    records = tiny.read_jsonl(path)
    records[index] = {key: value for key, value in (records[index] | fields).items() if value is not None}
    write_records(path, records)


def test_run_reduces_the_loss_and_logs_non_padding_tokens(reference_run, tiny_t5, tiny_data):
    log = tiny.read_jsonl(reference_run / "second/log.jsonl")
    reports = tiny.read_jsonl(tiny_data / "summarize/train.jsonl")
    targets = SentencePieceTokenizer.from_directory(tiny_t5).encode(report["impression"] for report in reports)
    assert [record["step"] for record in log] == list(range(1, len(log) + 1))
    assert log[-1]["examples"] == 2 * len(reports)
    assert log[-1]["target_tokens"] == 2 * len(targets.values)
    assert log[-1]["loss"] < log[0]["loss"] - 0.5
    assert log[-1]["seconds"] > 0
    assert b"train/loss" in next(reference_run.glob("second/tensorboard/events.*")).read_bytes()


def test_run_prints_progress_and_results_but_no_library_logs(reference_run):
    output = (reference_run.parent / "output").read_text()
    for expected in ("platform: cpu", "examples/s", "left", "Stages against tasks"):
        assert expected in output
    assert "absl" not in output


def test_stage_selects_its_best_checkpoint_and_retains_its_latest(reference_run):
    dev_records = tiny.read_jsonl(reference_run / "first/dev.jsonl")
    results = Run.open(reference_run).results()
    assert len(dev_records) > 1
    best_record = max(dev_records, key=lambda record: (record["score"], record["step"]))
    assert results["first"]["step"] == best_record["step"]
    saved_steps = {int(path.name) for path in reference_run.glob("first/checkpoints/*")}
    assert {best_record["step"], dev_records[-1]["step"]} <= saved_steps
    assert open_model(str(reference_run), "summarize").name.endswith(f"second (step {results['second']['step']})")


def test_stage_starts_from_the_params_of_its_init_stage(tiny_t5, tiny_data, tmp_path):
    stages = "{base: {}, parent: {tasks: [nli]}, child: {init: parent, tasks: [nli], train: {learning_rate: 1e-12}}}"
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"model: {tiny_t5}\ntrain: {{batch_size: 8, max_buckets: 1}}\nstages: {stages}")
    run = radt5_jax.train(recipe, data=tiny_data, out=tmp_path / "run")
    pretrained_embedding = commands.load_params(tiny_t5)["embedding"]
    embeddings = {stage: commands.load_params(run.path / stage)["embedding"] for stage in run.results()}
    assert np.array_equal(embeddings["base"], pretrained_embedding)
    assert run.results()["base"]["scores"]["nli/test"]["n"] == 7
    assert np.abs(embeddings["parent"] - pretrained_embedding).max() > 1e-6
    assert np.abs(embeddings["child"] - embeddings["parent"]).max() < 1e-6


def test_steps_do_not_compile_after_ahead_of_time_compilation(recipe, tiny_data, tmp_path, caplog, monkeypatch):
    def call_and_count_compilations(function, *arguments):
        caplog.clear()
        with jax.log_compiles():
            result = function(*arguments)
        return result, sum("XLA compilation" in message for message in caplog.messages)

    _, control_count = call_and_count_compilations(jax.jit(lambda value: value + 1), 0)
    assert control_count == 1  # JAX still logs a compilation with these words.

    compilation_counts = []
    run_step = TrainStep.__call__

    def run_monitored_step(*arguments):
        result, compilation_count = call_and_count_compilations(run_step, *arguments)
        compilation_counts.append(compilation_count)
        if len(compilation_counts) == 5:  # So that the later steps run on a restored state.
            raise KeyboardInterrupt
        return result

    _jit_train_step.cache_clear()  # Earlier tests may have compiled the same steps.
    monkeypatch.setattr(TrainStep, "__call__", run_monitored_step)
    with pytest.raises(KeyboardInterrupt):
        radt5_jax.train(recipe, data=tiny_data, out=tmp_path)
    radt5_jax.train(recipe, data=tiny_data, out=tmp_path)
    assert len(compilation_counts) > 15
    assert not any(compilation_counts)


def test_finished_run_is_not_modified(recipe, tiny_data, finished_run, capsys):
    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in finished_run.glob("*/**/*")}

    expected_times = read_modification_times()
    mutable_overrides = ["train.accumulate=4", "train.remat=true", "train.log_every=5", "mesh.fsdp=2"]
    radt5_jax.train(recipe, data=tiny_data, out=finished_run, overrides=mutable_overrides)
    assert "already finished" in capsys.readouterr().err
    assert read_modification_times() == expected_times


def test_resume_with_changed_settings_or_data_reports_the_difference(recipe, data_copy, finished_run):
    with pytest.raises(UserError, match=r"first.train.learning_rate was 0.01, and is now 0.02"):
        radt5_jax.train(recipe, data=data_copy, out=finished_run, overrides=["train.learning_rate=0.02"])
    update_record(data_copy / "nli/train.jsonl", 0, premise="The heart is large and so on.")
    with pytest.raises(UserError, match="nli/train was 48 records"):
        radt5_jax.train(recipe, data=data_copy, out=finished_run)


def test_run_with_a_newer_format_is_rejected(finished_run):
    (finished_run / "run.json").write_text(json.dumps(Run.open(finished_run).manifest | {"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        radt5_jax.export(finished_run, out=finished_run.parent / "export")


@pytest.mark.parametrize(
    ("file_key", "fields", "message"),
    [
        ("nli/train", {"premise": None}, r"train.jsonl.*3.*'premise' is missing"),
        ("nli/test", {"label": "maybe"}, r"test.jsonl.*3.*not one of entailment"),
        ("summarize/train", {"findings": "lung " * 3000}, "past the limit of 2048"),
        ("summarize/test", {"patient": "train-0"}, "share 1 patient"),
        ("summarize/dev", None, "dev.jsonl.*(empty|no rows|no records)"),
    ],
)
def test_invalid_data_is_rejected_before_training(recipe, data_copy, tmp_path, file_key, fields, message):
    path = data_copy / f"{file_key}.jsonl"
    if fields:
        update_record(path, 2, **fields)
    else:
        path.write_text("")
    with pytest.raises(UserError, match=message):
        radt5_jax.train(recipe, data=data_copy, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_custom_task_trains_on_csv_and_is_included_in_the_export(train_stage, tmp_path):
    csv_path = tmp_path / "data/triage/train.csv"
    csv_path.parent.mkdir(parents=True)
    cells = ["Clear lungs.;routine", "A large effusion.;URGENT"]
    csv_path.write_text("ID;Report Text;Priority\n" + "".join(f"{row:03};{cells[row % 2]}\n" for row in range(16)))
    tasks_yaml = "tasks: {triage: {prompt: 'triage: {text}', target: priority, labels: [routine, urgent]}}"
    stage_yaml = "{tasks: [triage], train: {steps: 40, learning_rate: 0.02, dropout: 0}, truncate: {source: 64}}"
    run = train_stage(stage_yaml, tmp_path / "data", f"{tasks_yaml}\ncolumns: {{text: report text}}")

    export_directory = radt5_jax.export(run.path, out=tmp_path / "export", task="triage")
    predictions = radt5_jax.predict(export_directory, csv_path, task="triage", columns={"text": "Report Text"})
    labels = {prediction["id"]: prediction["prediction"] for prediction in predictions[:2]}
    assert labels == {"000": "routine", "001": "urgent"}
    assert sum(predictions[0]["probabilities"].values()) == pytest.approx(1)
    assert "triage: {text}" in (export_directory / "README.md").read_text()


def test_sources_and_named_corpora_are_included_in_the_mixture(train_stage, data_copy, tmp_path):
    pairs = [{"p": f"Lungs {index}.", "hypothesis": "Clear.", "label": "neutral"} for index in range(5)]
    write_records(tmp_path / "hub/train.jsonl", pairs)
    write_records(data_copy / "nli/train.more.jsonl", [pair | {"premise": pair["p"]} for pair in pairs[:3]])
    sources_yaml = f"sources: {{extra: {{task: nli, uri: 'hf:{tmp_path}/hub', columns: {{premise: p}}}}}}"
    run = train_stage("{tasks: [nli], corpora: [train, train.more, train.extra]}", data_copy, sources_yaml)
    assert run.read("only", "log.jsonl")[-1]["examples"] == 48 + 3 + 5


def test_plan_counts_truncated_examples(train_stage, tiny_data):
    plan = train_stage("{tasks: [nli], truncate: {source: 8}}", tiny_data).read("only", "plan.json")
    assert plan["truncated"] == 48
    assert list(plan["lengths"]["nli"]["source"]) == ["8"]


def test_profile_option_writes_a_trace(train_stage, tiny_data):
    run = train_stage("{tasks: [nli]}", tiny_data, runtime=Runtime(profile=range(2, 4)))
    assert any(run.path.glob("only/tensorboard/plugins/profile/*/*.xplane.pb"))


def test_loss_without_jit_matches_loss_with_jit(recipe, reference_run, data_copy, tmp_path):
    for path in (*data_copy.glob("*/dev.jsonl"), *data_copy.glob("*/test.jsonl")):
        path.unlink()
    process = commands.start_command(
        "train", recipe, "--data", data_copy, "--out", tmp_path / "run", "--no-jit", "--no-preallocate"
    )
    commands.wait_until(lambda: commands.count_logged_steps(tmp_path / "run"), process)
    process.kill()
    assert "compiled" not in commands.wait_for_exit(process, -9)
    first_loss = tiny.read_jsonl(tmp_path / "run/first/log.jsonl")[0]["loss"]
    assert first_loss == pytest.approx(commands.read_log_column(reference_run, "loss")[0], rel=1e-5)


def test_debug_nans_names_the_operation(train_stage, tiny_data):
    with pytest.raises(FloatingPointError, match=r"invalid value .(nan|inf). encountered in (?!jit)"):
        train_stage("{tasks: [nli], train: {learning_rate: 1e30}}", tiny_data, runtime=Runtime(debug_nans=True))


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_unavailable_platform_fails_without_fallback(train_stage, tiny_data, tmp_path, platform):
    with pytest.raises(UserError, match=f"JAX finds no {platform.upper()}"):
        train_stage("{tasks: [nli]}", tiny_data, runtime=Runtime(platform))
    assert not (tmp_path / "run").exists()


def test_out_of_memory_error_names_the_memory_settings(train_stage, tiny_data, monkeypatch):
    monkeypatch.setattr(TrainStep, "__call__", lambda *_: jnp.zeros(2**46).block_until_ready())
    with pytest.raises(UserError, match=r"out of memory.*train.accumulate.*train.remat"):
        train_stage("{tasks: [nli]}", tiny_data)


def test_predictions_keep_input_order_at_any_batch_size(reference_run, tiny_data, tmp_path):
    reports = tiny.read_jsonl(tiny_data / "summarize/train.jsonl")[:13]
    input_path = tmp_path / "input.jsonl"
    write_records(input_path, [{"id": report["id"], "findings": report["findings"]} for report in reports])

    def predict_summaries(batch_size):
        overrides = [f"decode.batch_size={batch_size}"]
        return radt5_jax.predict(reference_run, input_path, task="summarize", overrides=overrides)

    predictions = predict_summaries(1)
    assert predictions == predict_summaries(8)
    assert [prediction["id"] for prediction in predictions] == [report["id"] for report in reports]
