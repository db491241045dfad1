"""Groups the clinical metrics by the reports that they cover: chest reports, or all reports."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class ClinicalSection(NamedTuple):
    """The title, rows and note of one table of clinical metrics."""

    title: str
    metric_names: list[str]
    note: str


def list_clinical_sections(clinical: Mapping[str, Any]) -> list[ClinicalSection]:
    """Returns the sections of the `clinical` object: observation F1 if there are chest reports, and fact checks."""
    observation_names = [name for name in clinical["metrics"] if name.endswith(("_14", "_5"))]
    fact_checks = ClinicalSection(
        "Fact checks",
        [name for name in clinical["metrics"] if name not in observation_names],
        f"The fraction of all summaries that the rules flag against the {clinical['flags_against']}; lower is better.",
    )
    if not observation_names:
        return [fact_checks]
    title = f"{clinical['name']}, on chest reports"
    return [ClinicalSection(title, observation_names, _describe_observation_f1(clinical)), fact_checks]


def _describe_observation_f1(clinical: Mapping[str, Any]) -> str:
    """Returns the note on observation F1. Scores that release 0.1 stored have none of the counts."""
    notes = [f"n = {clinical['chest_reports']:,}."] if "chest_reports" in clinical else []
    if exclusion_counts := clinical.get("excluded"):
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in exclusion_counts.items())
        notes.append(f"Not labelled: {reasons}.")
    notes.append(
        f"Over all 14 CheXpert observations or the 5 of its competition, as labelled by {clinical['labeller']}."
    )
    if counts := clinical.get("macro_f1_observations"):
        notes.append(
            f"Macro-F1 averages those that occur: {counts['macro_f1_14']} of 14, and {counts['macro_f1_5']} of 5."
        )
    return " ".join(notes)
