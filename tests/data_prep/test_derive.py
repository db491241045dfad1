"""`radt5-prep derive` and its rules for pairs."""

from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from radt5_jax.clinical.label_files import read_labels
from radt5_jax.clinical.observations import FINDINGS, OBSERVATIONS, build_labels, parse_labels
from radt5_jax.clinical.rules import RULES, label_report
from radt5_jax.data.directory import find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS
from radt5_prep.cli import app
from radt5_prep.derivation import pairs
from radt5_prep.derivation.config import DerivationConfig, NliRules
from radt5_prep.derivation.derive import derive_datasets
from tests.support.label_files import write_labels
from tests.support.tiny import read_jsonl

LABEL_PAIRS = {
    "same": ("positive", "positive"),
    "opposite": ("positive", "negative"),
    "findings_only": ("negative", "blank"),
    "hedged": ("uncertain", "positive"),
}


def make_section_labels(**counts):
    """Returns the findings labels and impression labels, with `counts[kind]` observations of each kind of pair."""
    label_pairs = [LABEL_PAIRS[kind] for kind, count in counts.items() for _ in range(count)]
    label_pairs += [("blank", "blank")] * (len(OBSERVATIONS) - len(label_pairs))
    return tuple(zip(*label_pairs, strict=True))


@pytest.fixture
def reports(tmp_path):
    """Writes reports to `tmp_path/summarize`, and returns them by id with their split."""
    splits = generate_demo_corpus(train=120, dev=10, test=10)["summarize"]
    for record in splits["train"][:10]:  # Entailed and equivalent.
        record["impression"] = record["findings"]
    for record in splits["train"][10:15]:  # Contradicted.
        record |= {"findings": "No edema.", "impression": "Edema."}
    for split, records in splits.items():
        write_records(tmp_path / f"summarize/{split}.jsonl", records)
    return {record["id"]: record | {"split": split} for split, records in splits.items() for record in records}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"same": 5, "findings_only": 2}, "entailment"),  # 0.714
        ({"same": 7, "findings_only": 3}, pairs.INTERMEDIATE_AGREEMENT),  # 0.7 exactly
        ({"same": 1, "findings_only": 1}, pairs.INTERMEDIATE_AGREEMENT),  # 0.5 exactly
        ({"same": 6, "findings_only": 7}, "neutral"),  # 0.462
        ({"same": 4, "opposite": 1}, pairs.LOW_OPPOSITE_RATIO),  # 0.2 exactly, and no entailment at 0.8
        ({"findings_only": 9, "opposite": 1}, pairs.LOW_OPPOSITE_RATIO),  # Neutral requires zero opposites.
        ({"same": 11, "opposite": 3}, "contradiction"),  # 0.214
        ({"findings_only": 3, "opposite": 1}, "contradiction"),  # Takes precedence over neutral.
        ({"hedged": 1}, "neutral"),
        ({}, pairs.NO_LABELS),
    ],
)
def test_nli_label_at_threshold_boundaries(counts, expected):
    assert pairs.classify_nli_pair(*make_section_labels(**counts)) == expected


def test_nli_rule_options_change_the_ratios():
    assert (
        pairs.classify_nli_pair(*make_section_labels(same=1, findings_only=2), NliRules(counting_mode="both"))
        == "entailment"
    )
    assert (
        pairs.classify_nli_pair(*make_section_labels(same=1, findings_only=2), NliRules(counting_mode="findings"))
        == "neutral"
    )
    assert pairs.classify_nli_pair(*make_section_labels(hedged=1), NliRules(uncertain_is_positive=True)) == "entailment"
    normal_labels = build_labels({})
    assert pairs.classify_nli_pair(normal_labels, normal_labels) == "entailment"
    assert pairs.classify_nli_pair(normal_labels, normal_labels, NliRules(count_no_finding=False)) == pairs.NO_LABELS


@given(st.fixed_dictionaries(dict.fromkeys(LABEL_PAIRS, st.integers(0, 3))))
def test_thesis_nli_rule_is_symmetric(counts):
    findings, impression = make_section_labels(**counts)
    assert pairs.classify_nli_pair(findings, impression) == pairs.classify_nli_pair(impression, findings)


@pytest.mark.parametrize(
    ("findings", "impression", "expected"),
    [
        ("There is a left effusion.", "Left effusion.", "equivalent"),
        ("There is a left effusion. No edema.", "Left effusion.", "not_equivalent"),
        ("There is a left effusion.", "Right effusion.", pairs.LATERALITY_MISMATCH),
        ("Emphysema.", "Scoliosis.", pairs.NO_LABELS),
    ],
)
def test_paraphrase_label_requires_equal_labels_and_laterality(findings, impression, expected):
    report = pairs.LabelledReport(
        {"findings": findings, "impression": impression}, *RULES.label([findings, impression])
    )
    assert pairs.classify_paraphrase_pair(report) == expected


def test_derived_records_are_valid_and_inherit_patient_and_split(tmp_path, reports):
    derive_datasets(tmp_path, config=DerivationConfig(records_per_observation=20))
    files = [file for task in ("chex", "chex_all", "nli", "paraphrase") for file in find_data_files(tmp_path, task)]
    assert Counter(file.task for file in files) == {"chex": 3, "chex_all": 3, "nli": 2, "paraphrase": 1}
    for file in files:
        records = read_records(file.path, TASKS[file.task])
        for record in records:
            report = reports[record["source_id"]]
            assert (record["patient"], file.split, record["labeller"]) == (report["patient"], report["split"], "rules")
        if file.task in ("nli", "paraphrase"):
            counts = Counter(record["label"] for record in records)
            assert set(counts) == set(TASKS[file.task].labels)
            assert len(set(counts.values())) == 1
    chex_records = read_jsonl(tmp_path / "chex/train.derived.jsonl")
    assert Counter(record["observation"] for record in chex_records) == dict.fromkeys(FINDINGS, 20)
    for record in chex_records:
        assert record["text"] == reports[record["source_id"]]["impression"]
        assert record["label"] == label_report(record["text"])[OBSERVATIONS.index(record["observation"])]
    for record in read_jsonl(tmp_path / "chex_all/dev.derived.jsonl"):
        assert parse_labels(record["labels"]) == label_report(record["text"])


def test_corrected_nli_gives_each_hypothesis_all_three_labels(tmp_path):
    sections = [
        ("No edema.", "Normal."),
        ("Mild edema. Emphysema.", "Edema."),
        ("A rib fracture.", "Abnormal."),
        ("The lungs are clear.", "Normal."),  # Gets no label, but is not neutral to edema.
    ]
    records = [{"findings": findings, "impression": impression} for findings, impression in sections]
    write_records(tmp_path / "summarize/train.jsonl", records)
    for seed in range(5):
        derive_datasets(tmp_path, config=DerivationConfig(datasets=("nli-corrected",), seed=seed), overwrite=True)
        premises = defaultdict(dict)
        for record in read_jsonl(tmp_path / "nli/train.derived-corrected.jsonl"):
            premises[record["hypothesis"]][record["label"]] = record["source_id"]
        assert premises == {"Edema.": {"contradiction": "1", "entailment": "2", "neutral": "3"}}


def test_rerun_is_idempotent_and_different_seed_requires_overwrite(tmp_path, reports):
    assert derive_datasets(tmp_path) == derive_datasets(tmp_path)
    with pytest.raises(UserError, match="--overwrite"):
        derive_datasets(tmp_path, config=DerivationConfig(seed=1))


def test_pairs_between_thresholds_are_counted(tmp_path):
    report = {"findings": "Edema. No effusion.", "impression": "Edema."}
    write_records(tmp_path / "summarize/train.jsonl", [report, report])
    write_records(tmp_path / "summarize/train.backtranslated.jsonl", [report | {"source_id": "1"}])
    output = "\n".join(derive_datasets(tmp_path, config=DerivationConfig(datasets=("nli",))))
    assert f"skipped 2: {pairs.INTERMEDIATE_AGREEMENT}" in output
    assert "backtranslated" not in output
    assert not (tmp_path / "nli").exists()


def test_command_joins_label_file_by_id(tmp_path, reports):
    fracture_labels = build_labels({"Fracture": "uncertain"})
    write_labels(tmp_path / "teacher.csv", list(reports)[:7], [fracture_labels] * 7)
    arguments = ["derive", str(tmp_path), f"--labeller={tmp_path}/teacher.csv", "--section=findings"]
    result = CliRunner().invoke(app, arguments)
    assert "skipped 113: reports missing from the label file" in result.output
    records = read_jsonl(tmp_path / "chex_all/train.derived.jsonl")
    assert {(parse_labels(record["labels"]), record["labeller"]) for record in records} == {
        (fracture_labels, "teacher.csv")
    }
    assert [record["text"] for record in records] == [report["findings"] for report in reports.values()][:7]


def test_invalid_arguments_raise_user_error(tmp_path, reports):
    write_labels(tmp_path / "unmatched.csv", ["unknown"], [build_labels({})])
    label_sources = {"impression": read_labels(tmp_path / "unmatched.csv")}
    with pytest.raises(UserError, match="matches no report"):
        derive_datasets(tmp_path, label_sources)
    with pytest.raises(UserError, match="--findings-labels"):
        derive_datasets(tmp_path, label_sources, DerivationConfig(datasets=("nli",)))
    with pytest.raises(UserError, match="unknown dataset 'sts'"):
        derive_datasets(tmp_path, config=DerivationConfig(datasets=("sts",)))
    with pytest.raises(UserError, match="no reports in summarize/"):
        derive_datasets(tmp_path / "summarize")
    write_records(tmp_path / "summarize/test.copy.jsonl", reports.values())
    with pytest.raises(UserError, match="ids repeat"):
        derive_datasets(tmp_path, label_sources)


def test_reports_of_other_body_parts_are_skipped_and_counted(tmp_path):
    reports = [
        {"id": "chest", "findings": "Small left pleural effusion.", "impression": "Effusion."},
        {"id": "knee", "findings": "Small joint effusion.", "impression": "Effusion.", "body_part": "knee"},
    ]
    write_records(tmp_path / "summarize/train.jsonl", reports)
    lines = derive_datasets(tmp_path, config=DerivationConfig(datasets=("chex_all",)))
    assert "skipped 1 reports to which the chest observations do not apply: other body part" in lines[0]
    [path] = (tmp_path / "chex_all").iterdir()
    assert [record["source_id"] for record in read_jsonl(path)] == ["chest"]
