"""`radt5 label`, with the rules and with a T5."""

import csv

import pandas as pd
import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.clinical.applicability import BLANK_LABELS
from radt5_jax.clinical.label_files import read_labels
from radt5_jax.clinical.observations import OBSERVATIONS
from radt5_jax.clinical.rules import RULES
from radt5_jax.inference.labellers import load_labeller, make_t5_labeller
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS
from radt5_prep.derivation.config import DerivationConfig
from radt5_prep.derivation.derive import derive_datasets

TEXTS = ["Small effusion.", "No pneumothorax."] * 4


class RuleBasedChexPredictor:
    """A fake predictor for the task `chex`, which predicts the state that the rules give."""

    task = TASKS["chex"]

    def predict_records(self, records, counts):
        labels_by_record = RULES.label([record["text"] for record in records])
        return [
            {"prediction": labels[OBSERVATIONS.index(record["observation"])]}
            for record, labels in zip(records, labels_by_record, strict=True)
        ]


def test_command_writes_chexpert_codes_for_a_spreadsheet_export(tmp_path):
    input_path = tmp_path / "reports.csv"
    output_path = tmp_path / "labels.csv"
    table = "Export\n\nStudy No;Report Text\n007;No pneumothorax. Small effusion.\n=1+1;Possible pneumonia.\n9;\n"
    input_path.write_text(table, encoding="utf-8-sig")
    arguments = ["label", str(input_path), "--column=report_text", "--id-column=study no", f"--out={output_path}"]
    assert CliRunner().invoke(app, arguments).exit_code == 0

    rows = list(csv.DictReader(output_path.read_text().splitlines()))
    assert list(rows[0]) == ["id", *OBSERVATIONS]
    assert [{name: code for name, code in row.items() if code} for row in rows] == [
        {"id": "007", "Pneumothorax": "0.0", "Pleural Effusion": "1.0"},
        {"id": "'=1+1", "Pneumonia": "-1.0"},
        {"id": "9"},
    ]
    assert list(read_labels(output_path).by_id) == ["007", "=1+1", "9"]
    with pytest.raises(UserError, match="no column 'findings'"):
        radt5_jax.label(input_path, column="findings")


@pytest.mark.parametrize("task", ["chex_all", pytest.param("chex", marks=pytest.mark.release)])
def test_t5_trained_on_rule_labels_reproduces_them(tiny_t5, tmp_path, task):
    reports_path = tmp_path / "summarize/train.jsonl"
    write_records(reports_path, [{"findings": "Seen.", "impression": text} for text in TEXTS])
    derive_datasets(tmp_path, config=DerivationConfig(datasets=(task,)))
    train_config = "{steps: 400, batch_size: 26, learning_rate: 0.01, dropout: 0, max_buckets: 1}"
    stage_config = f"{{tasks: [{task}], corpora: [train.derived], train: {train_config}}}"
    (tmp_path / "recipe.yaml").write_text(f"model: {tiny_t5}\nstages:\n  x1: {stage_config}")
    run = radt5_jax.train(tmp_path / "recipe.yaml", data=tmp_path, out=tmp_path / "run")

    labels_by_id = radt5_jax.label(reports_path, column="impression", labeller=str(run.path))
    assert list(labels_by_id.values()) == RULES.label(TEXTS)


def test_chex_predictions_are_assembled_into_the_labels_of_each_report():
    assert make_t5_labeller(RuleBasedChexPredictor()).label(TEXTS) == RULES.label(TEXTS)


def test_t5_not_trained_on_labels_is_rejected(tiny_t5):
    with pytest.raises(UserError, match="cannot label reports"):
        load_labeller(str(tiny_t5))


def test_whole_report_is_labelled_without_its_indication(tmp_path):
    findings = "No edema\nLeft pneumothorax"
    write_records(tmp_path / "in.jsonl", [{"Body": f"INDICATION: Pneumonia, effusion.\nFINDINGS:\n{findings}"}])
    expected = {"1": RULES.label(["No edema. Left pneumothorax."])[0]}
    assert radt5_jax.label(tmp_path / "in.jsonl", column="report=Body") == expected
    assert radt5_jax.label(tmp_path / "in.jsonl", columns={"report": "body"}) == expected


def test_inapplicable_rows_are_blank_and_counted(tmp_path, capsys):
    texts = [
        "Small left pleural effusion.",
        "",
        "Acute subdural hematoma with edema and midline shift.",
        "NULL",
        "Kein Nachweis von Erguss oder Infiltrat, das Herz ist nicht vergrößert.",
        "x" * 200_000,
        "No pneumothorax.",
    ]
    (tmp_path / "in.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in texts), encoding="cp1252")
    labels_by_id = radt5_jax.label(tmp_path / "in.csv", column="text")
    assert list(labels_by_id) == list("1234567")
    assert [row_id for row_id, labels in labels_by_id.items() if labels != BLANK_LABELS] == ["1", "7"]
    assert "1 empty, 1 other body part, 1 placeholder, 1 non-English, 1 too long" in capsys.readouterr().err


def test_workbook_with_a_read_me_sheet_is_labelled(tmp_path):
    with pd.ExcelWriter(tmp_path / "in.xlsx") as writer:
        pd.DataFrame({"Exported for the audit": ["See the next sheet."]}).to_excel(writer, sheet_name="Read me")
        pd.DataFrame({"Report": TEXTS}).to_excel(writer, sheet_name="Data", index=False)
    assert list(radt5_jax.label(tmp_path / "in.xlsx", column="report").values()) == RULES.label(TEXTS)
