"""Training losses: (params, batch) to a summed loss."""
