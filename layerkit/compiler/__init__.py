"""Compiles NumPy code for one batch into a native loop over many.

It knows array operations, and nothing about layers or optimizers. A program passes through
`tracer`, `simplify`, `fuse`, `layout`, `phases`, `memory`, `emit` and `jit`, in that order.
"""
