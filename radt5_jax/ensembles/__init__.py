"""Averaging and stacking of label probabilities, and probes on frozen embeddings."""
