"""Assertions on what each command of the manual writes and prints."""

import csv
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

import radt5_jax
from radt5_jax.artifacts.runs import open_runs
from radt5_jax.clinical.observations import OBSERVATIONS
from radt5_jax.data.records import read_records
from radt5_jax.tasks import TASKS
from tests.support import tiny


@dataclass(frozen=True)
class CommandResult:
    """A command that ran in the working directory."""

    program: str
    arguments: list[str]  # The first is the subcommand.
    stdout: str
    written_files: set[Path]  # Created or modified, relative to the working directory.

    def get_options(self, name):
        """Returns every value of the option `name`."""
        return [self.arguments[index + 1] for index, argument in enumerate(self.arguments) if argument == name]

    def get_option(self, name):
        """Returns the only value of the option `name`."""
        (value,) = self.get_options(name)
        return value

    @property
    def output_path(self):
        return Path(self.get_option("--out"))


def check_result(result):
    """Asserts that the files and the output of `result` are those that its command should produce."""
    if result.program == "radt5-prep":
        _check_data_preparation(result)
    elif "--dry-run" in result.arguments:
        _check_dry_run(result)
    else:
        _CHECK_BY_COMMAND[result.arguments[0]](result)


def _check_data_preparation(result):
    record_files = [file for file in result.written_files if file.suffix == ".jsonl" and file.parent.name in TASKS]
    assert record_files
    for file in record_files:
        records = read_records(file, TASKS[file.parent.name])
        assert records
        assert re.search(rf"\b{len(records):,}\b", result.stdout), f"the record count of {file} is not printed"


def _check_dry_run(result):
    assert not result.written_files
    assert re.search(r"[1-9][\d,]* examples in [1-9][\d,]* steps", result.stdout)
    assert "GiB" in result.stdout
    for accelerator in result.get_options("--accelerator"):
        assert accelerator in result.stdout


def _check_train(result):
    for run in open_runs(result.output_path):
        stage_results = run.results()
        assert list(stage_results) == list(run.recipe.stages)
        for name, stage in run.recipe.stages.items():
            assert name in result.stdout
            assert stage_results[name]["scores"]
            if stage.is_training_stage:
                losses = [entry["loss"] for entry in tiny.read_jsonl(Path(run.path, name, "log.jsonl"))]
                assert losses
                assert all(map(math.isfinite, losses))


def _check_predict(result):
    task = TASKS[result.get_option("--task")]
    records = read_records(result.arguments[2], task, require_target=False)
    predictions = tiny.read_jsonl(result.output_path)
    assert [prediction["id"] for prediction in predictions] == [record["id"] for record in records]
    for prediction in predictions:
        assert isinstance(prediction["prediction"], str)
        if task.labels:
            assert prediction["prediction"] == max(task.labels, key=prediction["probabilities"].get)
    assert f"wrote {len(records)} predictions to {result.output_path}" in result.stdout


def _check_export(result):
    prefix = "adapter_" if "--adapter" in result.arguments else ""
    model_names = {f"{prefix}config.json", f"{prefix}model.safetensors"}
    expected_names = {*model_names, "generation_config.json", "tokenizer.json", "README.md"}
    assert {result.output_path / name for name in expected_names} <= result.written_files
    assert "summarize: " in (result.output_path / "README.md").read_text()
    assert f"exported to {result.output_path.resolve()}" in result.stdout


def _check_score(result):
    scores = radt5_jax.score(result.arguments[1], result.get_option("--task"), result.get_option("--references"))
    assert not result.written_files
    expected_row = ["model", *(f"{scores['metrics'][name]['value']:.3f}" for name in ("rouge2", "rouge1", "rougeL"))]
    assert expected_row in [line.split() for line in result.stdout.splitlines()]
    assert f"n = {len(tiny.read_jsonl(Path(result.arguments[1])))}." in " ".join(result.stdout.split())
    assert ("copy input" in result.stdout) == bool(result.get_options("--train"))
    for path in result.get_options("--extra-scores"):
        values = [float(row["radgraph"]) for row in _read_csv(path)]
        assert re.search(rf"radgraph\b.*{sum(values) / len(values):.3f}", result.stdout, re.DOTALL)


def _check_compare(result):
    assert not result.written_files
    # Both systems are the same model in these tests.
    assert re.search(r"accuracy\b.*\b0\.000 ", result.stdout)


def _check_report(result):
    assert result.output_path in result.written_files
    assert "<table" in result.output_path.read_text()
    assert result.output_path.name in result.stdout
    for tables_directory in result.get_options("--tables"):
        suffixes = {file.suffix for file in result.written_files if file.parent == Path(tables_directory)}
        assert suffixes == {".md", ".tex", ".csv"}


def _check_submission(result):
    predictions = tiny.read_jsonl(Path(result.arguments[1]))
    rows = _read_csv(result.output_path)
    assert [row["pair_id"] for row in rows] == [prediction["id"] for prediction in predictions]
    assert f"{len(rows)} pairs" in result.stdout


def _check_ensemble(result):
    manifest = json.loads((result.output_path / "ensemble.json").read_text())
    assert len(manifest["members"]) == len(open_runs(result.arguments[1]))
    assert manifest["chosen"] in manifest["methods"]
    for name, method in manifest["methods"].items():
        assert re.search(rf"{name}\b.*{method['dev']['value']:.3f}", result.stdout)
    assert result.output_path / f"predictions/{manifest['task']}.test.jsonl" in result.written_files


def _check_probe(result):
    directories = [file.parent for file in result.written_files if file.name == "probe.json"]
    assert len(directories) == len(result.get_options("--embedding")) * len(result.get_options("--head"))
    for directory in directories:
        assert directory.name in result.stdout
        assert json.loads((directory / "result.json").read_text())["scores"]


def _check_label(result):
    reports = _read_csv(result.arguments[1])
    rows = _read_csv(result.output_path)
    assert [row["id"] for row in rows] == [report["id"] for report in reports]
    assert {row[name] for row in rows for name in OBSERVATIONS} >= {"1.0", "0.0", ""}
    assert f"{len(rows)} reports" in result.stdout


def _check_audit(result):
    assert not result.written_files
    for file in Path(result.arguments[1]).glob("*/*.jsonl"):
        assert f"{file.parent.name}/{file.stem}" in result.stdout


def _read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


_CHECK_BY_COMMAND = {
    "train": _check_train,
    "predict": _check_predict,
    "export": _check_export,
    "score": _check_score,
    "compare": _check_compare,
    "report": _check_report,
    "submission": _check_submission,
    "ensemble": _check_ensemble,
    "probe": _check_probe,
    "label": _check_label,
    "audit": _check_audit,
}
