"""Loads a model, predicts with it, and exports it."""
