"""What every other folder needs: parameters, configs, errors, checks, einsum and seeds."""
