"""Tests of whole runs in which a stage has a teacher."""

import shutil
import stat

import pytest

import radt5_jax
from radt5_jax import UserError
from radt5_jax.artifacts.runs import Run
from radt5_jax.data.directory import DataFile
from radt5_jax.data.lineage.checking import audit_lineage
from radt5_jax.data.lineage.digests import read_digests
from radt5_jax.inference.predictor import Predictor
from radt5_jax.pipeline.dry_run import plan_runs
from radt5_jax.stages import generated_records
from radt5_jax.stages.distillation.teacher import Teacher
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS
from tests.support import commands, tiny

RECIPE = """
model: {model}
context: {{examples: 1}}
train: {{batch_size: 8, learning_rate: 0.02, max_buckets: 1, log_every: 1, checkpoint_every: 4, keep: last}}
decode: {{sample: true, candidates: 2, example_weight: 0.25, beams: 2, max_length: 48}}
stages:
  teacher: {{tasks: [summarize], train: {{steps: 32}}}}
  student: {{init: teacher, tasks: [summarize], distill: {{teacher: teacher}}}}
"""
STUDENT_RECIPE = """
model: {model}
train: {{batch_size: 8, steps: 2, max_buckets: 1, log_every: 1, checkpoint_every: 1, keep: last}}
decode: {{beams: 1, max_length: 4}}
stages:
  student: {{tasks: [{task}], distill: {{teacher: {teacher}}}}}
"""
LABELLED_COUNT = 16
UNLABELLED_COUNT = 4
LABELLED_OUTPUTS = "student/predictions/summarize.train.teacher.jsonl"
UNLABELLED_OUTPUTS = "student/predictions/summarize.unlabelled.teacher.jsonl"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tiny.write_corpus(tmp_path_factory.mktemp("data"), LABELLED_COUNT, 2, 2)
    reports = [
        {
            "id": f"u{index}",
            "patient": f"u{index}",
            "text": f"FINDINGS: There is a {index} cm nodule.\nIMPRESSION: Mass.",
        }
        for index in range(UNLABELLED_COUNT)
    ]
    write_records(directory / "denoise/train.jsonl", reports)
    return directory


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory, tiny_t5):
    path = tmp_path_factory.mktemp("recipe") / "recipe.yaml"
    path.write_text(RECIPE.format(model=tiny_t5))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory, recipe_path, data):
    return radt5_jax.train(recipe_path, data=data, out=tmp_path_factory.mktemp("distill") / "run")


@pytest.fixture
def write_student_recipe(tmp_path, tiny_t5):
    def write_recipe(teacher, task="summarize"):
        path = tmp_path / "student.yaml"
        path.write_text(STUDENT_RECIPE.format(model=tiny_t5, teacher=teacher, task=task))
        return path

    return write_recipe


def copy_run_without_student(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    shutil.rmtree(tmp_path / "run/student")
    return tmp_path / "run"


def test_student_trains_on_the_references_and_the_teachers_outputs(run, recipe_path, data):
    outputs = tiny.read_jsonl(run.path / LABELLED_OUTPUTS) + tiny.read_jsonl(run.path / UNLABELLED_OUTPUTS)
    usable_count = sum(bool(output["prediction"]) and "hit_limit" not in output for output in outputs)
    assert len(outputs) == LABELLED_COUNT + UNLABELLED_COUNT
    assert outputs[-1]["findings"] == "There is a 3 cm nodule."
    assert run.read("student", "plan.json")["examples"] == LABELLED_COUNT + usable_count
    [(_, result)] = plan_runs(recipe_path, data=data)
    assert result.stages["student"].plan["examples"] == LABELLED_COUNT + len(outputs)


def test_unlabelled_outputs_equal_the_predictions_of_the_teacher(run):
    outputs = tiny.read_jsonl(run.path / UNLABELLED_OUTPUTS)
    expected = radt5_jax.predict(run.path / "teacher", [output["findings"] for output in outputs])
    assert [output["prediction"] for output in outputs] == [prediction["prediction"] for prediction in expected]


def test_exported_student_gives_its_stored_predictions_in_transformers_without_an_index(run, data, tmp_path):
    pytest.importorskip("torch")
    from tests.support.generate_in_torch import run_exports

    export = str(radt5_jax.export(run.path / "student", out=tmp_path / "export"))
    prompts = [f"summarize: {record['findings']}" for record in tiny.read_jsonl(data / "summarize/test.jsonl")]
    assert radt5_jax.prompts(export, data / "summarize/test.jsonl") == prompts
    expected = [record["prediction"] for record in run.read("student", "predictions/summarize.test.jsonl")]
    assert run_exports([export], prompts)[export]["texts"] == expected


@pytest.mark.parametrize("is_exported", [False, True])
def test_teacher_retrieves_nothing_from_a_records_own_patient(run, data, tmp_path, is_exported):
    model = run.path / "teacher"
    if is_exported:
        model = radt5_jax.export(model, out=tmp_path / "export", with_reports=True)
    records = tiny.read_jsonl(data / "summarize/train.jsonl")
    index = Teacher.from_predictor(Predictor.from_model(model, "summarize"), records).index
    positions, rows = index.find_examples(records, training=True)[:, :2].astype(int).T
    assert all(
        records[position]["patient"] != records[row]["patient"] for position, row in zip(positions, rows, strict=True)
    )
    assert len(positions) > 2 * len(records)  # Reranking gets more than the one example of the prompt.


def test_interrupted_teacher_resumes_after_its_last_chunk(run, recipe_path, data, tmp_path, monkeypatch):
    run_directory = copy_run_without_student(run, tmp_path)
    predict_records = Teacher.predict_records
    chunk_sizes = []

    def predict_or_interrupt(teacher, records):
        chunk_sizes.append(len(records))
        if len(chunk_sizes) == 2:
            raise KeyboardInterrupt
        return predict_records(teacher, records)

    monkeypatch.setattr(generated_records, "get_chunk_size_range", lambda: (8, 8))
    monkeypatch.setattr(Teacher, "predict_records", predict_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        radt5_jax.train(recipe_path, data=data, out=run_directory)
    [journal_directory] = (run_directory / "student/predictions").iterdir()
    assert stat.S_IMODE(journal_directory.stat().st_mode) == 0o700

    radt5_jax.train(recipe_path, data=data, out=run_directory)
    assert chunk_sizes == [8, 8, 8, UNLABELLED_COUNT]
    assert not journal_directory.exists()
    for name in (LABELLED_OUTPUTS, UNLABELLED_OUTPUTS):
        assert (run_directory / name).read_text() == (run.path / name).read_text()
        assert stat.S_IMODE((run_directory / name).stat().st_mode) == 0o600


def test_half_trained_student_needs_neither_its_teacher_nor_the_unlabelled_file(
    run, data, tmp_path, write_student_recipe
):
    data = shutil.copytree(data, tmp_path / "data")
    teacher = radt5_jax.export(run.path / "teacher", out=tmp_path / "teacher", with_reports=True)
    recipe_path = write_student_recipe(teacher)
    student_run = radt5_jax.train(recipe_path, data=data, out=tmp_path / "run")
    expected_losses = [line["loss"] for line in student_run.read("student", "log.jsonl")]
    shutil.rmtree(teacher)
    shutil.rmtree(data / "denoise")
    (tmp_path / "run/student/result.json").unlink()
    (tmp_path / "run/student/checkpoints/2/commit_success.txt").unlink()

    radt5_jax.train(recipe_path, data=data, out=tmp_path / "run")
    assert [line["loss"] for line in student_run.read("student", "log.jsonl")] == expected_losses

    (tmp_path / "run/student/result.json").unlink()
    (tmp_path / "run" / UNLABELLED_OUTPUTS).unlink()
    with pytest.raises(UserError, match=r"unlabelled\.teacher\.jsonl is missing"):
        radt5_jax.train(recipe_path, data=data, out=tmp_path / "run")


def test_later_audit_of_a_student_covers_its_unlabelled_patients(run):
    test_records = [{"id": "1", "patient": "u0", "findings": "Clear.", "impression": "Normal."}]
    held_out = {DataFile("summarize", "test", "", "test.jsonl"): test_records}
    [leak] = audit_lineage(read_digests(run, ["summarize"]), held_out, TASKS).leaks
    assert "1 of the patients" in leak


def test_bert_teaches_its_labels_to_a_t5(tiny_bert, data, tmp_path, write_student_recipe):
    recipe_path = tmp_path / "bert.yaml"
    recipe_path.write_text(
        f"model: {tiny_bert}\nstages: {{nli: {{tasks: [nli], train: {{steps: 1, max_buckets: 1}}}}}}"
    )
    teacher = radt5_jax.train(recipe_path, data=data, out=tmp_path / "bert").path
    student_run = radt5_jax.train(write_student_recipe(teacher, "nli"), data=data, out=tmp_path / "run")
    expected = radt5_jax.predict(teacher, data / "nli/train.jsonl", task="nli")
    assert student_run.read("student", "predictions/nli.train.teacher.jsonl") == expected
    with pytest.raises(UserError, match="the teacher of student: this BERT has no head for summarize"):
        list(plan_runs(write_student_recipe(teacher), data=data))


def test_teacher_that_was_trained_on_test_patients_is_rejected(run, data, tmp_path, write_student_recipe):
    data_copy = shutil.copytree(data, tmp_path / "data")
    (data_copy / "summarize/train.jsonl").write_text((data / "summarize/test.jsonl").read_text())
    (data_copy / "summarize/test.jsonl").write_text((data / "summarize/train.jsonl").read_text())
    with pytest.raises(UserError, match=r"the teacher of student: .* patients of summarize/test"):
        list(plan_runs(write_student_recipe(run.path / "teacher"), data=data_copy))


def test_invalid_teacher_is_rejected_before_anything_is_written(run, data, tmp_path, write_student_recipe):
    export = radt5_jax.export(run.path / "teacher", out=tmp_path / "export")
    for teacher, overrides, message in [
        (tmp_path / "missing", [], "missing"),
        (export, [], "retrieves examples"),
        (export, ["stages.student.distill.overrides=[decode.beam=2]"], "did you mean 'beams'"),
    ]:
        with pytest.raises(UserError, match=f"the teacher of student: .*{message}"):
            radt5_jax.train(write_student_recipe(teacher), data=data, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


def test_teacher_whose_outputs_are_all_truncated_is_rejected(tiny_t5, data, tmp_path, write_student_recipe):
    overrides = ["stages.student.distill.overrides=[decode.min_length=4, decode.max_length=3, decode.beams=1]"]
    with pytest.raises(UserError, match="every output of the teacher is empty, invalid or truncated"):
        radt5_jax.train(write_student_recipe(tiny_t5), data=data, out=tmp_path / "run", overrides=overrides)


@pytest.mark.release
def test_two_processes_store_the_outputs_of_one(run, recipe_path, data, tmp_path):
    run_directory = copy_run_without_student(run, tmp_path)
    for process in commands.start_process_pair("train", recipe_path, "--data", data, "--out", run_directory):
        commands.wait_for_exit(process)
    assert "student" in Run.open(run_directory).results()
    for name in (LABELLED_OUTPUTS, UNLABELLED_OUTPUTS):
        assert (run_directory / name).read_text() == (run.path / name).read_text()
