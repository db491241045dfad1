"""Tests `radt5 report` and its tables on run directories with synthetic predictions."""

import csv
import html
import io
import os
import re
import shutil
import subprocess

import pytest
from etils import epath
from rich.console import Console
from typer.testing import CliRunner

from radt5_jax.artifacts.formats import DEV_LOG_FILE, LOG_FILE, PLAN_FILE, RESULT_FILE, RUN_MANIFEST
from radt5_jax.artifacts.runs import Run, get_predictions_path, select_best_stage
from radt5_jax.cli import app
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.evaluation.scores import compute_scores, make_evaluation_context
from radt5_jax.pipeline.reporting import report
from radt5_jax.reports.run_tables import System, has_thesis_tasks
from radt5_jax.reports.stage_tables import build_stage_table
from radt5_jax.reports.terminal import render_stage_table
from radt5_jax.storage import write_json, write_records
from radt5_jax.tasks import TASKS

INJECTED_HTML = "<script>document.title='zanzibar'</script><img src=x.png>"
STAGES = {
    "base": {"evaluate": ["nli"]},
    "short": {"tasks": ["nli", "sts", "chex"]},
    "long": {"init": "short", "tasks": ["summarize"]},
}


def make_corpus():
    """Returns a demo corpus with HTML in one report and in a column that defines slices."""
    corpus = {task: splits for task, splits in generate_demo_corpus(16, 4, 12).items() if task != "paraphrase"}
    test_records = corpus["summarize"]["test"]
    test_records[0] |= {"findings": f"Left pleural effusion. {INJECTED_HTML}", "impression": "Left effusion."}
    for record in test_records:
        record["site"] = "<script>=1</script>"
    return corpus


CORPUS = make_corpus()


def make_predictions(context, empty_count):
    """Returns predictions that are empty for the first `empty_count` references, and correct for the rest."""
    return [
        {"id": reference["id"], "prediction": "" if index < empty_count else reference[context.task.target]}
        for index, reference in enumerate(context.references)
    ]


def write_run(run_directory, data_directory, contexts, seed):
    """Writes a run whose stages are correct on their own tasks, except on the first `seed` rows, and on no others."""
    data_files = {key: {"records": len(context.references), "sha256": "0"} for key, context in contexts.items()}
    recipe = {"model": "t5", "seed": seed, "stages": STAGES}
    manifest = {"format": 1, "recipe": recipe, "data_dir": str(data_directory), "data": data_files}
    write_json(run_directory / RUN_MANIFEST, manifest)
    for stage, config in STAGES.items():
        stage_directory = run_directory / stage
        trained_tasks = config.get("tasks", [])
        scores = {}
        for file_key, context in contexts.items():
            empty_count = seed if context.task.name in trained_tasks else len(context.references)
            predictions = make_predictions(context, empty_count)
            if file_key == "summarize/test":
                predictions[0]["prediction"] = f"Right effusion. {INJECTED_HTML}"
            write_records(get_predictions_path(stage_directory, file_key), predictions)
            scores[file_key] = compute_scores(context, predictions)
        write_json(stage_directory / RESULT_FILE, {"step": 2 if trained_tasks else None, "scores": scores})
        if trained_tasks:
            write_training_files(stage_directory, trained_tasks)
    return run_directory


def write_training_files(stage_directory, tasks):
    train_log = [
        {"step": step, "loss": 1 / step, "examples": 8 * step, "tokens": 900 * step, "seconds": step / 2}
        for step in (1, 2)
    ]
    dev_log = [{"step": 2, "scores": {f"{task}/dev": {"accuracy": 1} for task in tasks}}]
    plan = {
        "steps": 2,
        "shares": dict.fromkeys(tasks, 1 / len(tasks)),
        "buckets": [{"source": 128, "target": 16, "rows": 8, "steps": 2, "fill": 0.78}],
        "lengths": {tasks[0]: {"source": {40: 9, 90: 1}, "target": {4: 10}}},
    }
    write_records(stage_directory / LOG_FILE, train_log)
    write_records(stage_directory / DEV_LOG_FILE, dev_log)
    write_json(stage_directory / PLAN_FILE, plan)


def read_csv_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def open_in_chromium(page_path, profile_directory):
    """Loads `page_path` without a network. Returns the DOM and the Content Security Policy violations."""
    command = ["unshare", "--net"]
    if os.geteuid() == 0:
        command += ["chromium", "--no-sandbox"]
    else:
        command += ["--map-current-user", "chromium"]
    command += ["--headless", "--disable-gpu", "--disable-background-networking", "--enable-logging=stderr"]
    command += [f"--user-data-dir={profile_directory}", "--dump-dom", f"file://{page_path}"]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    violations = [line for line in process.stderr.splitlines() if "Content Security Policy" in line]
    return process.stdout, violations


@pytest.fixture(scope="module")
def run_directories(tmp_path_factory):
    """Two runs that differ only in their seed."""
    root = epath.Path(tmp_path_factory.mktemp("report"))
    contexts = {}
    for task, splits in CORPUS.items():
        for split in ("dev", "test"):
            write_records(root / "data" / task / f"{split}.jsonl", splits[split])
            contexts[f"{task}/{split}"] = make_evaluation_context(TASKS[task], splits[split], train=splits["train"])
    return [write_run(root / f"seed{seed}" / "run", root / "data", contexts, seed) for seed in (0, 3)]


@pytest.fixture(scope="module")
def run_directory(run_directories):
    return run_directories[0]


@pytest.fixture(scope="module")
def report_with_examples(run_directory):
    (report_path,) = report([run_directory], run_directory.parent / "examples.html", examples=True)
    return report_path


@pytest.fixture(scope="module")
def output_directory(run_directories, tmp_path_factory):
    """The report and the tables of both runs, written by the command line."""
    directory = tmp_path_factory.mktemp("output")
    arguments = ["report", *run_directories, "--out", directory / "report.html", "--tables", directory]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.stdout.endswith(f"{directory / 'report.html'}\n")
    return directory


def test_report_has_all_sections_and_no_report_text(output_directory):
    page = (output_directory / "report.html").read_text()
    for text in ("seed0/run", "seed3/run", "Loss and dev curves of long", "Length histograms of nli", "Task mixture"):
        assert text in page
    assert '<td class="numeric">1,800.0</td>' in page  # Tokens per second.
    records = [record for splits in CORPUS.values() for record in splits["test"]]
    report_texts = [text for record in records for text in record.values() if len(str(text)) > 30]
    unescaped_page = html.unescape(page)
    assert not [text for text in (*report_texts, "zanzibar") if text in unescaped_page]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [(["summarize"], False), (["nli", "sts"], False), (["summarize", "rqe"], False), (["summarize", "chex"], True)],
)
def test_thesis_tables_need_summaries_and_another_task_of_the_thesis(tasks, expected):
    assert has_thesis_tasks([System("stage", [{f"{task}/test": {} for task in tasks}])]) is expected


def test_report_shows_extra_scores_of_the_named_predictions(run_directory, tmp_path):
    path = tmp_path / "extra.jsonl"
    write_records(path, [{"id": record["id"], "<b>radcliq": 12.345} for record in CORPUS["summarize"]["test"]])
    predictions_path = get_predictions_path(run_directory / "long", "summarize/test")
    (page,) = report([run_directory], tmp_path / "report.html", extra_scores=[f"{predictions_path}={path}"])
    assert page.read_text().count("&lt;b&gt;radcliq") == 1
    assert "12.345" in page.read_text()
    with pytest.raises(UserError, match="is not a predictions file of the runs"):
        report([run_directory], page, extra_scores=[f"{path}={path}"])
    write_records(path, [{"id": "unknown", "radcliq": 1}])
    with pytest.raises(UserError, match="has the ids of 0 predictions files"):
        report([run_directory], page, extra_scores=[path])


def test_tables_pool_seeds(output_directory):
    assert len(list(output_directory.glob("table-5.*"))) == 15
    rows = {row["stage"]: row for row in read_csv_rows(output_directory / "table-5.4.csv")}
    assert float(rows["short (2 seeds)"]["nli/test accuracy"]) == (1 + 0.75) / 2
    assert float(rows["short (2 seeds)"]["nli/test accuracy sd"]) == pytest.approx(0.25 / 2**0.5)
    assert float(rows["majority class"]["nli/test accuracy"]) == pytest.approx(1 / 3)
    observations = {row["observation"] for row in read_csv_rows(output_directory / "table-5.3.csv")}
    assert observations == {record["observation"] for record in CORPUS["chex"]["test"]}


def test_stage_table_marks_regressions(run_directory):
    run = Run.open(run_directory)
    table = build_stage_table("", run.results(), ["nli/test"], run.recipe.stages)
    assert [(name, cell.change, cell.style) for name, cell in table.rows] == [
        ("base", None, ""),
        ("short", 1, "trained"),
        ("long", -1, "regressed"),
        ("baseline", None, "baseline"),
    ]


def test_featured_stage_is_selected_on_dev_not_test(run_directory):
    run = Run.open(run_directory)
    results = run.results()
    results["long"]["scores"]["nli/dev"]["metrics"]["accuracy"]["value"] = 2
    assert select_best_stage(results, run.recipe.stages, "nli") == "long"
    for result in results.values():
        del result["scores"]["nli/dev"]
    assert select_best_stage(results, run.recipe.stages, "nli") == "short"


def test_terminal_table_has_stages_and_baseline(run_directory):
    console = Console(width=80, file=io.StringIO())
    console.print(render_stage_table(Run.open(run_directory).results()))
    assert re.search(r"short +0\.0\d\d +1\.000 +1\.000 +1\.000.*baseline +0\.", console.file.getvalue(), re.DOTALL)


def test_unfinished_run_has_report_but_no_tables(run_directory, tmp_path):
    shutil.copy(run_directory / RUN_MANIFEST, tmp_path)
    with pytest.raises(UserError, match="no tables to write"):
        report([tmp_path], tmp_path / "report.html", tables=tmp_path / "tables")
    (report_path,) = report([tmp_path], tmp_path / "report.html")
    assert "not finished" in report_path.read_text()


def test_examples_mark_flagged_spans_and_escape_html(report_with_examples):
    page = report_with_examples.read_text()
    assert '<mark title="wrong side">Right</mark> effusion. &lt;script&gt;' in page
    assert "<script" not in page


def test_examples_inside_run_directory_raise(run_directory):
    with pytest.raises(UserError, match="outside the run directory"):
        report([run_directory], run_directory / "report.html", examples=True)


def test_examples_without_data_raise(run_directory, tmp_path):
    with pytest.raises(UserError, match="--data"):
        report([run_directory], tmp_path / "report.html", examples=True, data=tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("unshare")), reason="needs chromium and unshare")
def test_browser_renders_injected_html_as_text_and_makes_no_requests(report_with_examples, tmp_path):
    document, violations = open_in_chromium(report_with_examples, tmp_path / "profile")
    assert html.escape(INJECTED_HTML, quote=False) in document
    assert "<script" not in document
    assert not violations

    # Positive control: with the HTML unescaped, the policy must report both the script and the image request.
    unescaped_path = tmp_path / "unescaped.html"
    unescaped_path.write_text(report_with_examples.read_text().replace("<h1>", INJECTED_HTML + "<h1>"))
    document, violations = open_in_chromium(unescaped_path, tmp_path / "profile")
    assert len(violations) >= 2
    assert "<title>radt5 report" in document
