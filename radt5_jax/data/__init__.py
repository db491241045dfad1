"""Reads, audits and tokenizes the records of a task."""
