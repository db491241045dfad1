"""The sharded train step and its loop, independent of any network or task."""
