"""Converts text to token ids and back. Independent of tasks."""
