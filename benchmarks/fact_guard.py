"""Measures the fact guard's recall on errors injected into Open-i's findings, and its false positives.

python -m benchmarks.fact_guard DATA [--part held-out]
"""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

from benchmarks.label_agreement import read_reports_from_arguments
from radt5_jax.clinical.facts import changed_facts, summary_flags
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import Record

_AFFIRMATIVE_PATTERN = r"\bthere (is|are) (?!no\b|not\b)"
_REPLACEMENTS = {"left": "right", "right": "left", "mm": "cm", "cm": "mm", "without": "with", "no": "", "not": ""}
_REPLACEMENTS |= {"may": "does", "could": "does", "might": "does", "normal": "abnormal", "unremarkable": "remarkable"}


def _get_replacement(match: re.Match[str]) -> str:
    return _REPLACEMENTS.get(match[0].lower(), "")


# A pattern and a replacement function for each edit. They are independent of the guard's phrases and scope rules.
PERTURBATIONS: dict[str, tuple[str, Callable[[re.Match[str]], str]]] = {
    "negation dropped": (r"\b(no|not|without)\b", _get_replacement),
    "negation added": (_AFFIRMATIVE_PATTERN, lambda match: f"{match[0]}no "),
    "normal made abnormal": (r"\b(normal|unremarkable)\b", _get_replacement),
    "hedge dropped": (r"\b(may|could|might|possibl[ey]|probabl[ey]|likely|questionable)\b", _get_replacement),
    "hedge added": (_AFFIRMATIVE_PATTERN, lambda _: "there may be "),
    "laterality swapped": (r"\b(left|right)\b", _get_replacement),
    "number changed": (r"\d+", lambda match: str(int(match[0]) + 1)),
    "unit changed": (r"\b(mm|cm)\b", _get_replacement),
    "placeholder dropped": (r"XXXX", _get_replacement),
}


def apply_perturbation(text: str, name: str, rng: Random) -> str | None:
    """Returns `text` with `PERTURBATIONS[name]` applied to one random match, or None if nothing matches."""
    pattern, get_replacement = PERTURBATIONS[name]
    matches = list(re.finditer(pattern, text, re.IGNORECASE))
    if not matches:
        return None
    match = rng.choice(matches)
    return text[: match.start()] + get_replacement(match) + text[match.end() :]


def print_recall(reports: list[Record]) -> None:
    """Prints, for each perturbation, the fraction of the perturbed findings of `reports` that the guard detects."""
    texts = sorted({report["findings"] for report in reports})
    rng = Random(0)
    detections_by_name = {}
    for name in PERTURBATIONS:
        pairs = [(text, apply_perturbation(text, name, rng)) for text in texts]
        detections_by_name[name] = [bool(changed_facts(text, perturbed)) for text, perturbed in pairs if perturbed]
    detections_by_name["all"] = [detected for detections in detections_by_name.values() for detected in detections]
    print("| Perturbation | Reports | Detected |\n|---|---:|---:|")
    for name, detections in detections_by_name.items():
        print(f"| {name} | {len(detections):,} | {sum(detections) / len(detections):.1%} |")


def print_false_positives() -> None:
    """Prints how many valid paraphrases the guard rejects, and counts the first reason of each rejection."""
    pairs = read_table(Path(__file__).with_name("sound_paraphrases.tsv"), ("original", "paraphrase")).rows
    rejections = [reasons for pair in pairs if (reasons := changed_facts(pair["original"], pair["paraphrase"]))]
    reason_counts = Counter(reasons[0] for reasons in rejections)
    print(f"false positives on valid paraphrases: {len(rejections)} of {len(pairs)}", reason_counts)


def print_reference_flags(reports: list[Record]) -> None:
    """Prints how many of the radiologists' own impressions in `reports` are flagged, and counts the flags by kind."""
    kinds_by_report = [
        {flag.kind for flag in summary_flags(report["impression"], report["findings"])}
        for report in reports
        if report["impression"]
    ]
    print(f"radiologists' own impressions flagged: {sum(map(bool, kinds_by_report))} of {len(kinds_by_report)}")
    print(Counter(kind for kinds in kinds_by_report for kind in kinds))


def main() -> None:
    reports = read_reports_from_arguments(__doc__)
    print_recall(reports)
    print_false_positives()
    print_reference_flags(reports)


if __name__ == "__main__":
    main()
