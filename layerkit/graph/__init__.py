"""A model's layers in order, and the forward and the backward pass over them."""
