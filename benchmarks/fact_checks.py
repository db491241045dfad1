"""Measures the fact checks and the chest gate on reports with faithful and deliberately flipped summaries.

python -m benchmarks.fact_checks FILE

FILE is JSONL with `findings` and `impression` (lists of strings), `is_chest`, `faithful` (summaries) and `flipped`
(objects with `text` and `kind`), as in tests/clinical/reports/dev.jsonl. Each summary is checked against the findings.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from radt5_jax.clinical.applicability import find_exclusions
from radt5_jax.clinical.facts import summary_flags


def read_reports(path: Path) -> list[dict[str, Any]]:
    """Returns the reports in `path` that have findings."""
    reports = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [report for report in reports if report["findings"]]


def collect_outcomes(reports: list[dict[str, Any]]) -> dict[str, list[bool]]:
    """Returns, by the name of a rate, whether each case counts toward it."""
    outcomes = defaultdict(list)
    for report in reports:
        findings = "\n".join(report["findings"])
        for flip in report["flipped"]:
            is_flagged = bool(summary_flags(flip["text"], findings))
            outcomes["flips caught"].append(is_flagged)
            outcomes[f"flips caught, {flip['kind']}"].append(is_flagged)
        summaries = {"faithful summaries": report["faithful"], "impressions": ["\n".join(report["impression"])]}
        for name, texts in summaries.items():
            false_alarms = [bool(summary_flags(text, findings)) for text in texts if text]
            outcomes["false alarms"] += false_alarms
            outcomes[f"false alarms, {name}"] += false_alarms
        is_chest = find_exclusions([findings]) == [None]
        outcomes["gate accuracy, from the findings alone"].append(is_chest == report["is_chest"])
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    reports = read_reports(parser.parse_args().file)
    print(f"{len(reports)} reports with findings")
    for name, values in sorted(collect_outcomes(reports).items()):
        print(f"{name}: {sum(values)} of {len(values)} ({sum(values) / max(1, len(values)):.1%})")


if __name__ == "__main__":
    main()
