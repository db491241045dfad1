"""T5 1.0, T5 1.1 and Flan-T5."""
