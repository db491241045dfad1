"""Tests the splitting of predictions into flagged spans."""

from radt5_jax.clinical.facts import Flag
from radt5_jax.reports.examples import split_at_flags


def test_overlapping_flags_preserve_text():
    spans = split_at_flags("abcdef", [Flag("x", 0, 3), Flag("y", 2, 4)])
    assert spans == [("ab", "x"), ("c", "x, y"), ("d", "y"), ("ef", "")]
