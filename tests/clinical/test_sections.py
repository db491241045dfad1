"""Tests of the section parser, on invented reports and their reformatted variants."""

import json
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.report_parsing import score_report
from radt5_jax.clinical.sections import is_whole_report, parse_section_cell, parse_sections

REPORTS_DIRECTORY = Path(__file__).parent / "reports"
LABELLED_REPORTS = [json.loads(line) for line in (REPORTS_DIRECTORY / "dev.jsonl").read_text().splitlines()]
LAYOUTS = dict(case.split("\n", 1) for case in (REPORTS_DIRECTORY / "layouts.txt").read_text().split("\n=== ")[1:])
SENTENCES = [
    "There is a 4 mm nodule in the left apex.",
    "Vascular\xa0assessment: No embolus.",  # A wrap inside a subheading would make it ambiguous.
    "Nodule\xa0summary: Two nodules.",
    "No acute findings.",
    "A mass leaves a smooth impression on the trachea.",
    "Comparison with the prior study is limited.",
    "These findings are consistent with the history of sarcoidosis.",
    "The previously reported effusion has resolved.",
    "The patient is rotated on this exam.",
    "Pneumothorax: None.",
]
FOOTERS = [
    "",
    "Electronically signed by Ann Lee, MD on 3/4/2020.",
    "Findings were discussed with Dr. Lee by Dr. Roe at 14:02 on 3/4/2023.",
    "I have reviewed the images and agree with the report.",
]


def split_words(text):
    return re.findall(r"\w+", text.lower())


def find_marked_words(text, marks):
    return split_words(" ".join(re.findall(f"{marks[0]}(.*?){marks[1]}", text, re.DOTALL)))


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_yield_the_marked_sections(name):
    marked_report = LAYOUTS[name]
    sections = parse_sections(re.sub("[‹›«»]", "", marked_report))
    assert split_words(sections.findings) == find_marked_words(marked_report, "‹›")
    assert split_words(sections.impression) == find_marked_words(marked_report, "«»")
    assert not sections.is_corrected


def test_labelled_reports_are_sectioned_exactly_and_without_identifiers():
    for example in LABELLED_REPORTS:
        score = score_report(example)
        assert (score.exact_count, score.lost_word_count) == (1, 0), example["id"]
        assert score.removed_count == score.identifier_count, example["id"]
        assert parse_sections(example["report"]).is_corrected == (example["addendum"] == "corrects"), example["id"]


@pytest.mark.parametrize(
    ("addendum", "is_corrected"),
    [
        ("ADDENDUM: There is a small left pneumothorax.", True),
        ("ADDENDUM:\nIMPRESSION: Small left pneumothorax.", True),
        ("Addendum by Dr. Lee on 3/4/2020: Left pneumothorax, discussed with Dr. Roe.", True),
        ("ADDENDUM: Dr. Roe was notified of a left pneumothorax.", True),
        ("** CORRECTION: The impression should read left pneumothorax.", True),
        ("ADDENDUM: Findings were discussed with Dr. Roe at 10:00.", False),
        ("ADDENDUM 3/4/2020: Issued for billing purposes. No change to the report.", False),
    ],
)
@pytest.mark.parametrize("template", ["{report}\n\n{addendum}", "{addendum}\nORIGINAL REPORT\n{report}"])
def test_only_a_clinical_addendum_corrects_the_report(template, addendum, is_corrected):
    sections = parse_sections(template.format(report="FINDINGS: Clear.\nIMPRESSION: Normal.", addendum=addendum))
    assert (sections.findings, sections.impression, sections.is_corrected) == ("Clear.", "Normal.", is_corrected)
    assert ("pneumothorax" in sections.clinical_text) == is_corrected


def test_lines_are_kept_and_omissions_are_counted():
    sections = parse_sections(
        "MRN: 1234567\r\nCT HEAD\r\nHISTORY: Fall.\r\nFINDINGS:\r\n- Bleed: No\r\n- Fracture: No\r\nIMPRESSION: Normal."
        "\r\nRECOMMENDATION: None.\r\nDr. Lee was notified.\r\nSigned by Ann Roe"
    )
    assert sections[:3] == ("- Bleed: No\n- Fracture: No", "Normal.", "Exam: CT HEAD History: Fall.")
    assert sections.omitted_counts == {"header": 1, "recommendation": 1, "notification": 1, "signature": 1}


@pytest.mark.parametrize("heading", ["FINDINGS AND IMPRESSION", "Findings/ Impression", "IMPRESSION & FINDINGS"])
def test_a_combined_section_is_never_input(heading):
    sections = parse_sections(f"INDICATION: Cough.\n{heading}: Clear.")
    assert (sections.findings, sections.impression, sections.is_combined) == ("", "Clear.", True)


@pytest.mark.parametrize(
    ("section", "cell", "expected"),
    [
        ("findings", "MRN: 1234567\nFINDINGS: Clear.\nIMPRESSION: Normal.", "Clear."),
        ("findings", "PA and lateral views. Clear.", "PA and lateral views. Clear."),
        ("findings", "Summary: Two nodules.\nBones: Intact.", "Two nodules.\nBones: Intact."),
        ("impression", "Normal.\nDr. Lee was notified at 10:00.\nSigned by Ann Roe, MD", "Normal."),
        ("impression", "IMPRESSION: Normal. Electronically signed by Ann Roe", "Normal."),
        ("impression", "Comment: Normal.", "Normal."),
        ("impression", "Nodule. Recommendation: CT in 3 months.", "Nodule."),
    ],
)
def test_section_cells_lose_only_boilerplate(section, cell, expected):
    assert getattr(parse_section_cell(cell, section), section) == expected


def test_whole_reports_are_detected():
    assert is_whole_report("Clear lungs. Impression: Normal.")
    assert is_whole_report("History: Cough.\nClear lungs.")
    assert not is_whole_report("FINDINGS: Lungs: Clear. Vascular assessment: Normal.")


@settings(max_examples=300)
@given(
    findings=st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=4, unique=True),
    impression=st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=3, unique=True),
    indication=st.sampled_from(["", "INDICATION: Cough, rule out pneumonia.", "Clinical history: Fall."]),
    footer=st.sampled_from(FOOTERS),
    separator=st.sampled_from([" ", "\n", "\r\n", "\n\n", "\n- ", "\n• "]),
    convert_case=st.sampled_from([str, str.upper, str.lower]),
    width=st.none() | st.integers(30, 80),
)
def test_reformatting_changes_no_section(findings, impression, indication, footer, separator, convert_case, width):
    parts = [indication, "FINDINGS:", *findings, "IMPRESSION:", *impression, footer]
    report = convert_case(separator.join(filter(None, parts)))
    if width:
        report = "\n".join(textwrap.fill(line, width) for line in report.splitlines())
    sections = parse_sections(report)
    assert split_words(sections.findings) == split_words(" ".join(findings))
    assert split_words(sections.impression) == split_words(" ".join(impression))


@given(
    st.lists(st.sampled_from([*"\n .:,*-/É_", "FINDINGS", "Impression", "Addendum", "Dr", "History", "Summary", "1"]))
)
def test_arbitrary_text_yields_only_its_own_characters(tokens):
    report = "".join(tokens)
    assert set(parse_sections(report).clinical_text) <= {*report, "\n", ":", "."}
