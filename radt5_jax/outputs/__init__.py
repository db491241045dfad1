"""Validates and writes the outputs of every command, so that no input and no file of the user is lost."""
