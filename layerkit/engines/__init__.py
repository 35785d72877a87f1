"""Runs a step on NumPy or as machine code. Only `runner` decides which."""
