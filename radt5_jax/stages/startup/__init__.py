"""What precedes the first stage: resolving the recipe, reading the data, and writing the run directory."""
