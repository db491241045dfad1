"""Times training and decoding against baseline implementations: `python -m benchmarks.speed --help`."""
