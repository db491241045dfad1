"""`radt5 predict` and `load_predictor`: input kinds, whole reports, invalid records and output formats."""

import csv
import json
import random

import jax
import pandas as pd
import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.storage import write_records

OVERRIDES = ["decode.beams=1", "decode.max_length=6"]
FINDINGS = ["The lungs are clear, as before.", "Small left effusion."]
IMPRESSIONS = ["No acute disease.", "Effusion."]
REPORTS = [
    f"INDICATION: Cough.\n\nFINDINGS:\n{findings}\n\nIMPRESSION:\n{impression}"
    for findings, impression in zip(FINDINGS, IMPRESSIONS, strict=True)
]


@pytest.fixture(scope="module")
def predictor(tiny_t5):
    return radt5_jax.load_predictor(tiny_t5, task="summarize", overrides=[*OVERRIDES, "decode.quality=true"])


def write_column(path, name, cells):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([[name], *([cell] if cell else [] for cell in cells)])
    return path


def test_every_kind_of_input_gives_the_same_predictions(predictor, tiny_t5, tmp_path):
    records = [{"findings": text} for text in FINDINGS]
    expected = predictor(records)
    assert [prediction["id"] for prediction in expected] == ["1", "2"]
    assert expected[0]["confidence"] != expected[1]["confidence"]
    file = write_column(tmp_path / "in.csv", "Findings", FINDINGS)
    frame = pd.DataFrame({"Findings": FINDINGS}, index=[7, 3])
    for inputs in (FINDINGS, iter(FINDINGS), frame, frame["Findings"], file, REPORTS):
        assert predictor(inputs) == expected
    assert predictor(pd.DataFrame({"Body": REPORTS}), columns={"report": "Body"}) == expected
    assert predictor(FINDINGS[0]) == predictor(records[0]) == expected[:1]
    assert predictor([]) == []
    assert records == [{"findings": text} for text in FINDINGS]

    overrides = [*OVERRIDES, "decode.quality=true"]
    assert radt5_jax.predict(tiny_t5, frame, overrides=overrides) == expected
    assert radt5_jax.predict(tiny_t5, FINDINGS[0], overrides=overrides) == expected[:1]


@pytest.mark.parametrize("path", ["my reports.csv", "data/test", "reports.xls"])
def test_missing_file_is_not_taken_for_a_text(tiny_t5, path):
    with pytest.raises(UserError, match="no such file"):
        radt5_jax.prompts(tiny_t5, path)


def test_plain_text_is_rejected_for_a_task_with_two_fields(tiny_t5):
    with pytest.raises(UserError, match="expected records with the fields hypothesis, premise"):
        radt5_jax.prompts(tiny_t5, FINDINGS, task="nli")


@pytest.mark.parametrize("column", ["report", "Report Text", "findings"])
def test_impression_of_a_whole_report_is_not_in_the_prompt(tiny_t5, tmp_path, column):
    file = write_column(tmp_path / "in.csv", column, REPORTS)
    assert radt5_jax.prompts(tiny_t5, file) == [f"summarize: {text}" for text in FINDINGS]


def test_invalid_records_get_an_error_and_the_rest_are_predicted(tiny_t5, tmp_path, capsys):
    texts = [FINDINGS[0], " ", "effusion " * 3000, "x" * 200_000, "NULL", "IMPRESSION: Normal.", FINDINGS[1]]
    frame = pd.DataFrame({"id": [f"MRN{index}" for index in range(7)], "findings": texts})
    frame.to_csv(tmp_path / "in.csv", index=False)
    predictions = radt5_jax.predict(tiny_t5, tmp_path / "in.csv", overrides=OVERRIDES)
    assert [prediction["id"] for prediction in predictions] == list(frame["id"])
    assert [prediction["prediction"] is None for prediction in predictions] == [False, *[True] * 5, False]
    expected_causes = ["missing or empty", "past the limit of 2048", "100,000 characters", "empty", "no findings"]
    for row_number, cause in enumerate(expected_causes, 2):
        error = predictions[row_number - 1]["error"]
        assert error.startswith(f"row {row_number}: ") and cause in error and "MRN" not in error
    messages = capsys.readouterr().err
    assert "5 of 7 records have an `error`" in messages and "MRN" not in messages
    with pytest.raises(UserError, match="no record could be predicted; row 1"):
        radt5_jax.predict(tiny_t5, ["", None])


def test_ids_follow_the_rows_of_a_one_column_file(predictor, tmp_path):
    predictions = predictor(write_column(tmp_path / "in.csv", "findings", [FINDINGS[0], "", FINDINGS[1], "", "Clear."]))
    assert [prediction["id"] for prediction in predictions] == list("12345")
    assert ["error" in prediction for prediction in predictions] == [False, True, False, True, False]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv.gz", "parquet", "xlsx"])
def test_score_reads_each_output_format_and_counts_an_error_as_wrong(tiny_t5, tmp_path, capsys, suffix):
    records = [
        {"id": record_id, "premise": premise, "hypothesis": "Clear.", "label": "neutral"}
        for record_id, premise in (("007", "Clear."), ("=1+1", "Small effusion."), ("-3", ""))
    ]
    out = tmp_path / f"p.{suffix}"
    predictions = radt5_jax.predict(tiny_t5, records, task="nli", out=out)
    for record, prediction in zip(records, predictions, strict=True):
        record["label"] = prediction["prediction"] or "neutral"
    write_records(tmp_path / "references.jsonl", records)
    scores = radt5_jax.score(out, "nli", tmp_path / "references.jsonl")
    assert (scores["n"], scores["metrics"]["accuracy"]["value"]) == (3, pytest.approx(2 / 3))
    assert "1 rows of" in capsys.readouterr().err


def test_score_reads_whole_reports_and_skips_those_without_an_impression(tmp_path, capsys):
    references = write_column(tmp_path / "in.csv", "Body", [*REPORTS, "FINDINGS: The lungs are clear."])
    texts = [*IMPRESSIONS, "Normal."]
    write_records(tmp_path / "p.jsonl", [{"id": row, "prediction": text} for row, text in enumerate(texts, 1)])
    scores = radt5_jax.score(tmp_path / "p.jsonl", "summarize", references, columns={"report": "Body"})
    assert (scores["n"], scores["metrics"]["rouge1"]["value"]) == (2, 1.0)
    assert "1 reports in" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "record_count"),
    [
        (FINDINGS[0], 1),
        ("\n".join(FINDINGS) + "\n", 2),
        (REPORTS[0], 1),
        (f"FINDINGS:\n{FINDINGS[0]}\n", 1),
        (f"FINDINGS\n{FINDINGS[0]}\nIMPRESSION\n{IMPRESSIONS[0]}", 1),
        ("\n".join(" ".join(report.split()) for report in REPORTS), 2),
        ("\n".join(json.dumps({"findings": text}) for text in FINDINGS), 2),
        (f'Site,Findings\nNorth,"{FINDINGS[0]}"\nSouth,{FINDINGS[1]}', 2),
        ("report\n" + "\n".join(f'"{report}"' for report in REPORTS), 2),
    ],
)
def test_standard_input_is_predicted_to_standard_output(predictor, tiny_t5, text, record_count):
    arguments = ["predict", str(tiny_t5), "-", "--task=summarize", *OVERRIDES, "decode.quality=true"]
    result = CliRunner().invoke(app, arguments, input=text, catch_exceptions=False)
    assert list(map(json.loads, result.stdout.splitlines())) == predictor(FINDINGS[:record_count])


def test_calls_of_mixed_lengths_compile_at_most_six_programs(tiny_t5):
    predictor = radt5_jax.load_predictor(tiny_t5, overrides=["decode.beams=2", "decode.max_length=7"])
    compile_events = []

    def record_event(event, _duration, **metadata):
        if event == "/jax/core/compile/backend_compile_duration":
            compile_events.append(metadata)

    generator = random.Random(0)
    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        for _ in range(100):
            text_count = generator.choices([1, 2, 3, 8], weights=[30, 2, 2, 1])[0]
            sentence_counts = generator.choices(range(1, 61), [1 / count for count in range(1, 61)], k=text_count)
            texts = ["The lungs are clear. " * count for count in sentence_counts]
            assert len(predictor(texts)) == text_count
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
    assert 1 <= len(compile_events) <= 6, compile_events
