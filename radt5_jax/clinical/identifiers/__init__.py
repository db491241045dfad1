"""Replaces names, record numbers, phone numbers and dates with placeholders. Not certified de-identification."""

from radt5_jax.clinical.identifiers.replacement import PLACEHOLDER, count_identifiers, replace_identifiers

__all__ = ["PLACEHOLDER", "count_identifiers", "replace_identifiers"]
