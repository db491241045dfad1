"""The text of the `denoise` task, which is streamed from its files and checked against all dev and test files."""
