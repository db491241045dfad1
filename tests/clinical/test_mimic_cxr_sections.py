"""Tests of MIMIC-CXR's fixed section extraction, on examples and on generated reports."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radt5_jax.clinical.sections.mimic_cxr import extract_sections
from radt5_prep.importers.mediqa2021 import parse_mediqa_sections
from radt5_prep.importers.pairs import select_complete_reports

# The misspellings that MIMIC-CXR's publisher lists.
IMPRESSION_TYPOS = "impresson imprression imoression impressoin imprssion impresion imperssion mpression impession"
FINDINGS_TYPOS = "finding findins findindgs findgings findngs findnings finidngs"
HEADINGS = {
    "findings": ["findings", "reference findings", *FINDINGS_TYPOS.split()],
    "impression": ["impression", "conclusion", "final impression", "opinion", *IMPRESSION_TYPOS.split()],
    "indication": ["indication", "ndication", "idication", "clinical history", "reason for exam", "patient history"],
    "comparison": ["comparison", "comparisons", "comparision", "comparsion", "comparrison", "reference exam"],
    "other": ["notification", "recommendation(s)", "wet read", "electronically signed by"],
}


def extract_findings_and_impression(report):
    record = extract_sections(report)
    return record["findings"], record["impression"]


@pytest.mark.parametrize(
    "report",
    [
        "FINDINGS: Clear lungs.\nIMPRESSION: Normal.",
        "Findings:Clear lungs.\r\n\r\n\tImpression:Normal.",
        "findings: Clear lungs. impression: Normal.",
        " FINDINGS:\n Clear\n lungs.\n \n IMPRESSION :\n \n Normal.\n",
        "FINDINGS\nClear lungs.\nImpression\nNormal.",
        "FINDINGS - Clear lungs.\nIMPRESSION; Normal.",
        "FINDINGS: Clear lungs.\n IMPRESSION Normal.",
        "FINDINGS: Clear lungs. IMPRESSION - Normal.",
        "FINDINGS: Clear lungs.\nIMPRESSION: Normal. Findings: see above.",
        "**Findings:** Clear lungs.\n## Impression\nNormal.",
        "IMPRESSION: Normal.\nFINDINGS: Clear lungs.",
        "FINDINGS:\nIMPRESSION: Normal.\nFINDINGS: Clear lungs.",
        " CHEST, TWO VIEWS: Clear lungs.\n IMPRESSION: Normal.",
        " PORTABLE CHEST: One view.\n FINDINGS: Clear lungs.\n IMPRESSION OF CHEST FILM: Normal.",
        "FINDINGS: Clear\nFINDINGS: lungs.\nIMPRESSION: Normal.\nIMPRESSION: Normal.",
        "FINDINGS: Clear lungs.\nIMPRESSION: Normal.\nADDENDUM:\nFINDINGS: A nodule.\nIMPRESSION: Nodule.",
        f" ADDENDUM: Called.\n IMPRESSION: Nodule.\n {'_' * 70}\n FINDINGS: Clear lungs.\n IMPRESSION: Normal.",
        "ADDENDUM: Called.\nFINDINGS: Clear lungs.\nIMPRESSION: Normal.",
        " WET READ: ___ 8:15 PM\n Impression: Edema.\n  FINAL REPORT\n FINDINGS: Clear lungs.\n IMPRESSION: Normal.",
        "HISTORY: Cough. Impression: flu.\nFINDINGS: Clear lungs.\nIMPRESSION: Normal.",
        "FINDINGS: Clear lungs.\nIMPRESSION: Normal.\nCLINICAL IMPRESSION: flu.",
        "FINDINGS: Clear lungs.\nIMPRESSION: Normal.\n NDICATION: cough.",
    ],
)
def test_heading_layouts_yield_the_same_sections(report):
    assert extract_findings_and_impression(report) == ("Clear lungs.", "Normal.")


@pytest.mark.parametrize(
    ("findings", "impression"),
    [
        ("LUNGS: Clear.\nHeart size: Normal.\nCHEST WALL: Intact.", "CHEST: Normal.\nABDOMEN: Normal."),
        ("Cord\ncompression: none.\nDepression: none. No acute\nfindings.", "No acute\nfindings."),
        ("Clear.", "Edema, with these\nfindings: lines and cuffing. INCIDENTAL FINDINGS: A cyst."),
        ("Clear. Findings\nare stable.", "Normal. Findings\nwere discussed."),
        ("Chest Comparison: A mass.", "Mass."),
        ("NO ACUTE FINDINGS. MILD\nIMPRESSION ON THE TRACHEA.", "NO ACUTE\nFINDINGS."),
        ("A mass leaves a smooth\nimpression\non the trachea at 10:30.", "Mass."),
    ],
)
def test_subheadings_and_false_headings_stay_in_their_section(findings, impression):
    report = f"FINDINGS:\n{findings}\nIMPRESSION:\n{impression}"
    assert extract_findings_and_impression(report) == (findings.replace("\n", " "), impression.replace("\n", " "))


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (" FINDINGS: Clear.\n NDICATION: Cough.", "no impression"),
        ("INDICATION: Cough.\nIMPRESSION: Normal.", "no findings"),
        ("Clear lungs.", "no findings and no impression"),
        *(
            (f"INDICATION: Cough.\n{heading}: Clear.", "findings and impression are one section")
            for heading in ("FINDINGS AND IMPRESSION", "Findings/ Impression", "IMPRESSION & FINDINGS")
        ),
    ],
)
def test_incomplete_reports_are_counted(report, reason):
    assert select_complete_reports([extract_sections(report)]) == ([], {reason: 1})


def test_mediqa_text_normalization():
    report = (
        "        FINAL REPORT\n INDICATION:  Cough.\n \n FINDINGS:  Clear\n lungs,  no eff\nusion.\n"
        " BONES:  Intact.\n \n IMPRESSION:\n \n 1.  Normal.\n 2. Rib 7. Stable since 10. Done.\n IMPRESSION: Again.\n"
    )
    assert parse_mediqa_sections(report) == {
        "findings": "Clear lungs, no effusion.",
        "impression": "Normal. Rib Stable since 10. Done.",
        "background": "INDICATION: Cough.",
    }


@st.composite
def generate_reports(draw):
    """Returns a report and its text by section kind. Each word starts with a prefix of its section's kind."""
    kinds = draw(st.lists(st.sampled_from(list(HEADINGS)), unique=True, min_size=1))
    convert_case = draw(st.sampled_from([str.upper, str.title, str.capitalize, str.lower]))
    indent = draw(st.sampled_from(["", " ", "    ", "\t"]))
    texts = {}
    for kind in kinds:
        word_count = draw(st.integers(1, 30))
        texts[kind] = " ".join(f"{kind[:3]}{index}" for index in range(word_count)) + "."
    report = ""
    for kind, text in texts.items():
        body = textwrap.fill(text, draw(st.integers(20, 79)), subsequent_indent=indent)
        colon = draw(st.sampled_from([":", ": ", ":  ", " : ", ":\n", ":\n \n "]))
        report += indent + convert_case(draw(st.sampled_from(HEADINGS[kind]))) + colon + body
        report += draw(st.sampled_from([" ", "\n", "\n \n", "\r\n"]))
    return report, texts


@settings(max_examples=300)
@given(generate_reports())
def test_sections_contain_only_their_own_text(example):
    report, texts = example
    record = extract_sections(report)
    assert record["findings"] == texts.get("findings", "")
    assert record["impression"] == texts.get("impression", "")
    if next(iter(texts)) == "indication":
        assert texts["indication"] in record["background"]
    for record in (extract_sections(report), parse_mediqa_sections(report)):
        assert "imp0" not in record["findings"] + record.get("background", "")
        assert "ind0" not in record["impression"]


@given(st.lists(st.sampled_from(["FINDINGS", "Impression", ":", "\n", " ", ".", "a", "É", "*", "-", "_" * 12, "/"])))
def test_sections_of_arbitrary_text_contain_only_its_words(tokens):
    report = "".join(tokens)
    assert all(word in report for text in extract_findings_and_impression(report) for word in text.split())
