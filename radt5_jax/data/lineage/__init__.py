"""Digests of the records that a model was trained on, and the audit of new data against them."""
