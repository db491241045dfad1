"""The model card of an export: code that reproduces `radt5 predict`, and the training data, settings and scores."""
