"""One module per command. Each exposes the command as a plain Python function."""
