"""Radiology report text: section parsing, the 14 observations and their labellers, and fact checks."""
