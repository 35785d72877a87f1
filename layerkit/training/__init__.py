"""The loop of `fit`, the objective that it lowers, and prediction."""
