"""The kinds of factual error that a summary is checked for."""

from dataclasses import dataclass

FLIPPED_NEGATION = "flipped negation"
WRONG_SIDE = "wrong side"
CHANGED_NUMBER = "changed number"
UNSUPPORTED_FINDING = "unsupported finding"
CHANGED_CERTAINTY = "changed certainty"
FLAG_KINDS = (FLIPPED_NEGATION, WRONG_SIDE, CHANGED_NUMBER, UNSUPPORTED_FINDING, CHANGED_CERTAINTY)


@dataclass(frozen=True)
class Flag:
    """A factual error at `summary[start:end]`. `kind` is one of FLAG_KINDS."""

    kind: str
    start: int
    end: int
