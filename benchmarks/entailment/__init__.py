"""The experiments of UU_TAILS on open data."""
