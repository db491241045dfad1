"""Stored files and directories: their names, format versions and readers."""
