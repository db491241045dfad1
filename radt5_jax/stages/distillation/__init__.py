"""Trains a stage, the student, on the outputs of a teacher."""
