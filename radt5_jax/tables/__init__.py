"""Reads table files in any supported format into rows. `reader.read_table` is the entry point."""
