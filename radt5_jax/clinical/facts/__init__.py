"""Fact checks for any body part: what a paraphrase changes, and what a summary claims against its findings."""

from radt5_jax.clinical.facts.flags import (
    CHANGED_CERTAINTY,
    CHANGED_NUMBER,
    FLAG_KINDS,
    FLIPPED_NEGATION,
    UNSUPPORTED_FINDING,
    WRONG_SIDE,
    Flag,
)
from radt5_jax.clinical.facts.paraphrases import REASONS, changed_facts
from radt5_jax.clinical.facts.summaries import summary_flags

__all__ = [
    "CHANGED_CERTAINTY",
    "CHANGED_NUMBER",
    "FLAG_KINDS",
    "FLIPPED_NEGATION",
    "REASONS",
    "UNSUPPORTED_FINDING",
    "WRONG_SIDE",
    "Flag",
    "changed_facts",
    "summary_flags",
]
