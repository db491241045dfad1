"""BERT encoders and classifiers."""
