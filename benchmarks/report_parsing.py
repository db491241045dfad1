"""Measures section parsing and identifier replacement on model-labelled reports.

Usage: python -m benchmarks.report_parsing tests/clinical/reports/dev.jsonl

Each line of the file has a `report`, and its `findings`, `impression` and `identifiers` as exact substrings.

- A report is sectioned exactly if the words of the parsed findings and impression are the labelled words, in order.
  The only tolerance is for subheadings: a line of at most 5 words and no period may be added to the findings if the
  labels omit it and labelled findings follow it directly.
- An identifier is removed if none of its words is left in the findings, impression or background after replacement,
  apart from occurrences of that word outside every labelled identifier.
- A clinical word is a word of the labelled findings or impression outside every labelled identifier. It is lost if
  it is not in its section after parsing and replacement.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from radt5_jax.clinical.identifiers import PLACEHOLDER, replace_identifiers
from radt5_jax.clinical.sections import parse_sections
from radt5_jax.tables.cells import normalize_cell

_WORD = re.compile(r"[^\W_]+")
_MAX_SUBHEADING_WORDS = 5


class ReportScore(NamedTuple):
    """The counts of one report, or their sums."""

    exact_count: int
    identifier_count: int
    removed_count: int
    clinical_word_count: int
    lost_word_count: int


def score_report(example: dict[str, Any]) -> ReportScore:
    """Returns the counts of the labelled report `example`."""
    sections = parse_sections(example["report"])
    expected = {name: "\n".join(example[name]) for name in ("findings", "impression")}
    is_exact = _split_words(sections.impression) == _split_words(expected["impression"])
    is_exact &= _split_words(_remove_subheadings(sections.findings, example)) == _split_words(expected["findings"])

    identifiers = [identifier["text"] for identifier in example["identifiers"]]
    actual_words = {name: _count_replaced_words(getattr(sections, name)) for name in (*expected, "background")}
    expected_words = {name: _count_other_words(text, identifiers) for name, text in expected.items()}
    lost_word_count = sum((expected_words[name] - actual_words[name]).total() for name in expected)
    leaked_words = sum(actual_words.values(), Counter[str]()) - _count_other_words(example["report"], identifiers)
    removed_count = sum(leaked_words.keys().isdisjoint(_split_words(identifier)) for identifier in identifiers)
    clinical_word_count = sum(words.total() for words in expected_words.values())
    return ReportScore(int(is_exact), len(identifiers), removed_count, clinical_word_count, lost_word_count)


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text)


def _count_replaced_words(text: str) -> Counter[str]:
    return Counter(_split_words(PLACEHOLDER.sub(" ", replace_identifiers(normalize_cell(text)))))


def _count_other_words(text: str, identifiers: list[str]) -> Counter[str]:
    """Returns the counts of the words of `text` outside `identifiers`."""
    for identifier in sorted(identifiers, key=len, reverse=True):
        text = text.replace(identifier, " ")
    return Counter(_split_words(text))


def _remove_subheadings(findings: str, example: dict[str, Any]) -> str:
    """Returns `findings` without the unlabelled short lines that directly precede labelled findings."""
    labelled_lines = [line.strip() for text in example["findings"] for line in text.split("\n")]
    lines = findings.split("\n")
    retained_lines = []
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        is_short = len(_split_words(line)) <= _MAX_SUBHEADING_WORDS and "." not in line
        is_labelled = any(text in line or line in text for text in labelled_lines)
        if is_labelled or not is_short or not any(text in next_line for text in labelled_lines):
            retained_lines.append(line)
    return "\n".join(retained_lines)


def main() -> None:
    """Prints the three figures, and the CPU time per report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    examples = [json.loads(line) for line in parser.parse_args().file.read_text().splitlines()]
    total = ReportScore(*map(sum, zip(*map(score_report, examples), strict=True)))
    for name, count, total_count in (
        ("sectioned exactly", total.exact_count, len(examples)),
        ("identifiers removed", total.removed_count, total.identifier_count),
        ("clinical words lost", total.lost_word_count, total.clinical_word_count),
    ):
        print(f"{name}: {count / total_count:.2%} ({count:,} of {total_count:,})")

    start_time = time.process_time()
    for example in examples:
        sections = parse_sections(example["report"])
        for text in (sections.findings, sections.impression, sections.background):
            replace_identifiers(normalize_cell(text))
    print(f"CPU time per report: {(time.process_time() - start_time) / len(examples) * 1e6:.0f} microseconds")


if __name__ == "__main__":
    main()
