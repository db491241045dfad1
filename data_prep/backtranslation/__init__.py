"""Paraphrases training inputs by round-trip translation."""
