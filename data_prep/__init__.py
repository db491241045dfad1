"""Imports published corpora and user tables as task records, and derives additional records from them."""
