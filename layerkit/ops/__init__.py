"""Array functions that NumPy lacks, which layers, losses and metrics share."""
