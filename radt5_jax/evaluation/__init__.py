"""Turns predictions into JSON scores: metrics, confidence intervals, baselines, slices and comparisons."""
