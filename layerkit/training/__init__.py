"""Checking data, building steps from a model, and running them on an engine."""
