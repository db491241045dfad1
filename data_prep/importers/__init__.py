"""Readers for published corpora and user tables. Each returns an `ImportResult`."""
