"""Recipes: the typed schema, YAML loading, overrides, grids and runtime options."""
