"""Devices, processes and sharding, for training and inference."""
