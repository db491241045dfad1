"""Ablations of the summarization techniques, on Open-i."""
