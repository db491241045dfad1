"""Launchers for Cloud TPU, SkyPilot and Slurm. They import only the standard library."""


class LaunchError(Exception):
    """An expected failure, which the command line prints as a message without a traceback."""
