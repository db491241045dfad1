"""Trains and evaluates one stage of a recipe."""
